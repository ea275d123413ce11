pub mod confinement;
pub mod process;
pub mod signals;
pub mod waker;
