//! The courier's system calls, and the little else that a C library would provide.

use core::arch::{asm, global_asm};
use core::ffi::{CStr, c_char};

#[cfg(target_arch = "x86_64")]
mod number {
    pub const READ: usize = 0;
    pub const WRITE: usize = 1;
    pub const RT_SIGPROCMASK: usize = 14;
    pub const GETPID: usize = 39;
    pub const SOCKET: usize = 41;
    pub const CONNECT: usize = 42;
    pub const SENDMSG: usize = 46;
    pub const SHUTDOWN: usize = 48;
    pub const EXECVE: usize = 59;
    pub const KILL: usize = 62;
    pub const EXIT_GROUP: usize = 231;
    pub const SYMLINKAT: usize = 266;
    pub const PPOLL: usize = 271;
    pub const SIGNALFD4: usize = 289;
}

#[cfg(target_arch = "aarch64")]
mod number {
    pub const SYMLINKAT: usize = 36;
    pub const READ: usize = 63;
    pub const WRITE: usize = 64;
    pub const PPOLL: usize = 73;
    pub const SIGNALFD4: usize = 74;
    pub const EXIT_GROUP: usize = 94;
    pub const KILL: usize = 129;
    pub const RT_SIGPROCMASK: usize = 135;
    pub const GETPID: usize = 172;
    pub const SOCKET: usize = 198;
    pub const CONNECT: usize = 203;
    pub const SHUTDOWN: usize = 210;
    pub const SENDMSG: usize = 211;
    pub const EXECVE: usize = 221;
}

// Both architectures have the same values for these.
pub const SIGCONT: u8 = 18;
pub const SIGSTOP: u8 = 19;
const AF_UNIX: u16 = 1;
const AT_FDCWD: isize = -100;
const CLOEXEC: usize = 0x8_0000;
const EAGAIN: isize = 11;
const EINTR: isize = 4;
const MSG_NOSIGNAL: usize = 0x4000;
const POLLIN: i16 = 1;
const POLLOUT: i16 = 4;
const SCM_RIGHTS: i32 = 1;
const SHUT_WR: usize = 1;
const SIG_BLOCK: usize = 0;
const SIG_UNBLOCK: usize = 1;
const SIGPIPE: u8 = 13;
const SOCK_STREAM: usize = 1;
const SOL_SOCKET: i32 = 1;

#[cfg(target_arch = "x86_64")]
global_asm!(".globl _start", "_start:", "mov rdi, rsp", "call {}", sym start);
#[cfg(target_arch = "aarch64")]
global_asm!(".globl _start", "_start:", "mov x0, sp", "bl {}", sym start);

/// `None` if the call fails.
///
/// # Safety
///
/// As for [`call_for_result`].
unsafe fn call(number: usize, arguments: [usize; 4]) -> Option<usize> {
    // SAFETY: the caller answers for the arguments.
    unsafe { call_for_result(number, arguments) }.try_into().ok()
}

/// An error is negative. A call that a signal interrupts is made again.
///
/// # Safety
///
/// Each argument that the call takes for an address has to lead to what the call expects there.
unsafe fn call_for_result(number: usize, [first, second, third, fourth]: [usize; 4]) -> isize {
    loop {
        let result: isize;
        // SAFETY: this is the kernel's convention, and the caller answers for the arguments.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("syscall", inlateout("rax") number => result, in("rdi") first, in("rsi") second,
                in("rdx") third, in("r10") fourth, lateout("rcx") _, lateout("r11") _, options(nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("svc 0", in("x8") number, inlateout("x0") first => result, in("x1") second,
                in("x2") third, in("x3") fourth, options(nostack));
        }
        if result != -EINTR {
            return result;
        }
    }
}

/// What this process was started with. Each list ends with a null pointer.
pub struct Started {
    pub argument_count: usize,
    arguments: *const *const c_char,
    variables: *const *const c_char,
}

/// # Safety
///
/// `stack` has to be as the kernel leaves it: the number of arguments, and then the two lists.
unsafe extern "C" fn start(stack: *const usize) -> ! {
    // SAFETY: `_start` passes the stack on untouched.
    let started = unsafe {
        let (argument_count, arguments) = (*stack, stack.add(1).cast::<*const c_char>());
        Started { argument_count, arguments, variables: arguments.add(argument_count + 1) }
    };
    // On the stack, each of its pages would be touched at the start.
    static mut BUFFER: [u8; 1 << 16] = [0; 1 << 16];
    let buffer = &raw mut BUFFER;
    // SAFETY: this function runs once, and nothing else names the buffer.
    crate::run(&started, unsafe { &mut *buffer })
}

impl Started {
    /// The arguments and then the variables, each with its zero. Also says how many of those bytes are the arguments.
    pub fn texts(&self) -> Option<(&[u8], usize)> {
        // SAFETY: the kernel lays these texts out one after the other, in the order of their lists.
        unsafe {
            let length_up_to =
                |last: *const c_char| last.offset_from_unsigned(*self.arguments) + strlen(last) + 1;
            let last_argument = *self.arguments.add(self.argument_count.checked_sub(1)?);
            let (mut last, mut variable) = (last_argument, self.variables);
            while !(*variable).is_null() {
                (last, variable) = (*variable, variable.add(1));
            }
            let texts = core::slice::from_raw_parts((*self.arguments).cast(), length_up_to(last));
            Some((texts, length_up_to(last_argument)))
        }
    }

    /// Returns only if it fails.
    pub fn become_program(&self, path: &CStr) {
        let lists = [path.as_ptr() as usize, self.arguments as usize, self.variables as usize, 0];
        // SAFETY: these are a C string and the kernel's own two lists.
        unsafe { call(number::EXECVE, lists) };
    }

    /// Runs this process's one argument as a script. Returns only if it fails.
    pub fn become_shell(&self, path: &CStr) {
        if self.argument_count != 2 {
            return;
        }
        // SAFETY: there is a second argument, and the new list has only C strings before its null pointer.
        unsafe {
            let list = [path.as_ptr(), c"-c".as_ptr(), *self.arguments.add(1), core::ptr::null()];
            let lists = [list[0] as usize, list.as_ptr() as usize, self.variables as usize, 0];
            call(number::EXECVE, lists);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Descriptor(usize);

#[repr(C)]
struct Message {
    name: [usize; 2],
    pieces: *const [usize; 2],
    piece_count: usize,
    control: *const Streams,
    control_length: usize,
    flags: i32,
}

#[repr(C)]
struct Streams {
    length: usize,
    level: i32,
    kind: i32,
    descriptors: [i32; 3],
}

/// The kernel's `pollfd`.
#[repr(C)]
struct Polled {
    descriptor: i32,
    wanted: i16,
    ready: i16,
}

fn wait_for(polled: &mut [Polled]) -> Option<()> {
    // SAFETY: the kernel writes only within the list, and there is neither a timeout nor a signal mask.
    unsafe { call(number::PPOLL, [polled.as_mut_ptr() as usize, polled.len(), 0, 0]).map(drop) }
}

/// One bit for each, from signal 1 on.
fn change_blocked_signals(how: usize, set: u64) -> Option<()> {
    // SAFETY: the kernel reads one set of eight bytes.
    unsafe {
        call(number::RT_SIGPROCMASK, [how, &raw const set as usize, 0, size_of::<u64>()]).map(drop)
    }
}

fn set_of(signal: u8) -> u64 {
    1_u64.wrapping_shl(u32::from(signal).wrapping_sub(1))
}

impl Descriptor {
    pub const INPUT: Self = Self(0);
    pub const OUTPUT: Self = Self(1);
    pub const ERRORS: Self = Self(2);

    pub fn connect(path: &CStr) -> Option<Self> {
        let mut address = [0; 32];
        let bytes = AF_UNIX.to_ne_bytes().into_iter().chain(path.to_bytes().iter().copied());
        for (place, byte) in address.iter_mut().zip(bytes) {
            *place = byte;
        }
        // SAFETY: the kernel reads as many bytes of the address as it has.
        unsafe {
            let socket = call(number::SOCKET, [AF_UNIX.into(), SOCK_STREAM | CLOEXEC, 0, 0])?;
            call(number::CONNECT, [socket, address.as_ptr() as usize, address.len(), 0])?;
            // With a standard stream closed, the socket would be passed on in its place.
            (socket > 2).then_some(Self(socket))
        }
    }

    /// From now on, these signals are read from the result instead of delivered.
    pub fn catch_signals(set: u64) -> Option<Self> {
        change_blocked_signals(SIG_BLOCK, set)?;
        let arguments = [usize::MAX, &raw const set as usize, size_of::<u64>(), CLOEXEC];
        // SAFETY: the kernel reads one set of eight bytes.
        unsafe { call(number::SIGNALFD4, arguments).map(Self) }
    }

    /// Returns what it has read, which is nothing at the end.
    pub fn read(self, buffer: &mut [u8]) -> Option<&[u8]> {
        // SAFETY: the kernel writes at most the buffer's length.
        let count =
            unsafe { call(number::READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len(), 0])? };
        buffer.get(..count)
    }

    pub fn read_exactly(self, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let count = self.read(buffer)?.len();
            buffer = buffer.get_mut(count..).filter(|_| count > 0)?;
        }
        Some(())
    }

    /// For a standard stream, which nobody may be reading, or another program may have left non-blocking. No program
    /// may be started afterwards, since it would have a signal blocked.
    pub fn write(self, mut bytes: &[u8]) -> Option<()> {
        change_blocked_signals(SIG_BLOCK, set_of(SIGPIPE))?;
        while !bytes.is_empty() {
            let arguments = [self.0, bytes.as_ptr() as usize, bytes.len(), 0];
            // SAFETY: the kernel reads at most as many bytes as there are.
            match unsafe { call_for_result(number::WRITE, arguments) } {
                result if result == -EAGAIN => wait_for(&mut [self.polled_for(POLLOUT)])?,
                count => bytes = bytes.get(usize::try_from(count).ok()?..)?,
            }
        }
        Some(())
    }

    pub fn stop_sending(self) -> Option<()> {
        // SAFETY: the call takes no address.
        unsafe { call(number::SHUTDOWN, [self.0, SHUT_WR, 0, 0]).map(drop) }
    }

    pub fn send(self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            bytes = bytes.get(self.send_once(&[bytes], None)?..)?;
        }
        Some(())
    }

    /// Sends the standard streams with the pieces. All but the last have to be small.
    pub fn send_with_streams<const N: usize>(self, pieces: &[&[u8]; N]) -> Option<()> {
        let length = core::mem::offset_of!(Streams, descriptors) + size_of::<[i32; 3]>();
        let streams =
            Streams { length, level: SOL_SOCKET, kind: SCM_RIGHTS, descriptors: [0, 1, 2] };
        let sent = self.send_once(pieces, Some(&streams))?;
        let (last, before) = pieces.split_last()?;
        let sent_of_last = sent.checked_sub(before.iter().map(|piece| piece.len()).sum())?;
        self.send(last.get(sent_of_last..)?)
    }

    fn send_once<const N: usize>(
        self,
        pieces: &[&[u8]; N],
        streams: Option<&Streams>,
    ) -> Option<usize> {
        let pieces = pieces.map(|piece| [piece.as_ptr() as usize, piece.len()]);
        let message = Message {
            name: [0; 2],
            pieces: pieces.as_ptr(),
            piece_count: N,
            control: streams.map_or(core::ptr::null(), core::ptr::from_ref),
            control_length: streams.map_or(0, size_of_val),
            flags: 0,
        };
        // SAFETY: `Message` is the kernel's `msghdr`, and all that it points to outlives the call.
        unsafe { call(number::SENDMSG, [self.0, &raw const message as usize, MSG_NOSIGNAL, 0]) }
    }

    fn polled_for(self, wanted: i16) -> Polled {
        Polled { descriptor: self.0 as i32, wanted, ready: 0 }
    }

    /// Waits until one of the two can be read, and says whether this one can.
    pub fn is_readable_before(self, other: Self) -> Option<bool> {
        let mut polled = [self.polled_for(POLLIN), other.polled_for(POLLIN)];
        wait_for(&mut polled).map(|()| polled[0].ready != 0)
    }
}

pub fn link(target: &CStr, path: &CStr) -> Option<()> {
    let arguments = [target.as_ptr() as usize, AT_FDCWD as usize, path.as_ptr() as usize, 0];
    // SAFETY: both are C strings.
    unsafe { call(number::SYMLINKAT, arguments).map(drop) }
}

/// Delivers a signal to this process, even one that it has been catching.
pub fn raise(signal: u8) {
    change_blocked_signals(SIG_UNBLOCK, set_of(signal));
    // SAFETY: neither call takes an address.
    unsafe {
        if let Some(own) = call(number::GETPID, [0; 4]) {
            call(number::KILL, [own, signal.into(), 0, 0]);
        }
    }
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: the call takes no address.
        unsafe { call(number::EXIT_GROUP, [status.into(), 0, 0, 0]) };
    }
}

// The compiler calls the next three by name. Their accesses are volatile, or it would turn each into a call to itself.

#[unsafe(no_mangle)]
unsafe extern "C" fn strlen(text: *const c_char) -> usize {
    let mut length = 0;
    // SAFETY: the text ends with a zero.
    while unsafe { text.add(length).read_volatile() } != 0 {
        length += 1;
    }
    length
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(place: *mut u8, byte: i32, count: usize) -> *mut u8 {
    for index in 0..count {
        // SAFETY: the place has room for this many bytes.
        unsafe { place.add(index).write_volatile(byte as u8) };
    }
    place
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(place: *mut u8, source: *const u8, count: usize) -> *mut u8 {
    for index in 0..count {
        // SAFETY: both have this many bytes.
        unsafe { place.add(index).write_volatile(source.add(index).read()) };
    }
    place
}
