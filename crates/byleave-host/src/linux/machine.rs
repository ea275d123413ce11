//! Facts about this machine.

/// A number from the kernel's settings, by its name for `sysctl`.
pub fn kernel_setting(name: &str) -> Option<u64> {
    let file = format!("/proc/sys/{}", name.replace('.', "/"));
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

pub fn machines_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}
