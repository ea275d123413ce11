//! Takes away what a sandboxed process could use to get out: capabilities, risky system calls, and signals and
//! abstract sockets that cross its boundary.

use super::sys;
use crate::error::{Error, Step};
use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};
use std::collections::BTreeMap;

/// Whether the kernel has Landlock's scopes (Linux 6.12). They back up the PID and network namespaces.
pub fn has_landlock_scopes() -> bool {
    sys::landlock_abi() >= 6
}

/// Init and the monitors keep their capabilities, to mount. A program drops them as it starts.
pub fn apply() -> Result<(), Error> {
    rustix::thread::set_no_new_privs(true).step("forbid new privileges")?;
    bound_capabilities().step("give up capabilities")?;
    if has_landlock_scopes() {
        let ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .scope(Scope::Signal | Scope::AbstractUnixSocket);
        ruleset
            .and_then(Ruleset::create)
            .and_then(|ruleset| ruleset.restrict_self())
            .step("apply Landlock")?;
    }
    seccompiler::apply_filter(&filter().step("compile the seccomp filter")?).step("apply seccomp")
}

/// Root keeps what it needs to work on files that other users own, as it does in a container.
fn a_commands_capabilities() -> CapabilitySet {
    let for_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    if rustix::process::geteuid().is_root() { for_files } else { CapabilitySet::empty() }
}

/// For a program that is about to start, and for a thread outside the sandbox that acts on a command's behalf. The other
/// threads keep theirs.
pub fn keep_only_a_commands_capabilities() -> rustix::io::Result<()> {
    let keep = rustix::thread::capabilities(None)?.permitted & a_commands_capabilities();
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: keep, permitted: keep, inheritable: CapabilitySet::empty() },
    )
}

/// No program that this process starts can gain the others back. The process itself keeps what it has.
fn bound_capabilities() -> rustix::io::Result<()> {
    let (held, keep) = (rustix::thread::capabilities(None)?.permitted, a_commands_capabilities());
    for bit in (0..64)
        .map(|index| CapabilitySet::from_bits_retain(1 << index))
        .filter(|bit| held.contains(*bit) && !keep.contains(*bit))
    {
        rustix::thread::remove_capability_from_bounding_set(bit)?;
    }
    Ok(())
}

fn filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let refused = [
        libc::SYS_io_uring_setup,
        libc::SYS_io_uring_enter,
        libc::SYS_io_uring_register,
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_keyctl,
        libc::SYS_bpf,
        libc::SYS_perf_event_open,
        libc::SYS_userfaultfd,
        libc::SYS_open_by_handle_at,
        libc::SYS_syslog,
    ];
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> =
        refused.into_iter().map(|call| (call, Vec::new())).collect();
    let argument = |index, comparison, value| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value)
    };
    let typing = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32]
        .map(|request| SeccompRule::new(vec![argument(1, SeccompCmpOp::Eq, request.into())?]));
    rules.insert(libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?);
    // Any process of the same user can lower another's limits, and init and the monitors count on theirs.
    let sets_limit = SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?;
    let of_another = SeccompRule::new(vec![argument(0, SeccompCmpOp::Ne, 0)?, sets_limit])?;
    rules.insert(libc::SYS_prlimit64, vec![of_another]);
    // Other families, such as vsock, are not held in by a network namespace.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]
        .map(|family| argument(0, SeccompCmpOp::Ne, family as u64));
    let unusual = SeccompRule::new(families.into_iter().collect::<Result<_, _>>()?)?;
    rules.insert(libc::SYS_socket, vec![unusual.clone()]);
    rules.insert(libc::SYS_socketpair, vec![unusual]);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?;

    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let first_checks = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        // The write guard's filter looks at its flags, so the kernel runs this one too, for every file that is read.
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, libc::SYS_openat as u32),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
        // x32 calls pass the architecture check under other numbers, all of which have this bit set.
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, 0x4000_0000),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    let mut program = BpfProgram::try_from(filter)?;
    // The compiled program begins by killing a process of another architecture.
    let is_kill = |it: &sock_filter| {
        *it == instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_KILL_PROCESS)
    };
    let after_that = program.iter().position(is_kill).map_or(0, |index| index + 1);
    program.splice(after_that..after_that, first_checks);
    Ok(program)
}
