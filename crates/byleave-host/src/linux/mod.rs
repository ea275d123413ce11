pub mod attributes;
pub mod confinement;
pub mod process;
pub mod program;
pub mod signals;
pub mod socket;
pub mod waker;
