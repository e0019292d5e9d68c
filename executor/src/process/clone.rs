//! Making a child that shares the agent's memory until it executes its program, as `vfork` does. Copying
//! the page tables would cost more than all else that the agent does for an attempt.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

const SHARED: c_int = libc::CLONE_VM | libc::CLONE_VFORK;
const CLONE_INTO_CGROUP: u64 = 0x2_0000_0000;
const STACK_WORDS: usize = 4096;

/// What the child was doing when it failed.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Cgroup,
    Setup,
    User,
    WorkDir,
    Exec,
}

/// With its `errno`.
pub(super) type Failure = (Stage, i32);

struct Start<'a> {
    child: &'a dyn Fn(bool) -> Failure,
    is_in_cgroup: bool,
    failure: *mut Option<Failure>,
}

/// Where a child says why it has failed, which is cheaper than a pipe. It is mapped as shared, because on
/// processors other than x86-64 a child that is born in its cgroup has a copy of the other memory.
struct FailurePage(*mut Option<Failure>);

thread_local! {
    static FAILURE_PAGE: OnceCell<FailurePage> = const { OnceCell::new() };
}

impl FailurePage {
    const BYTES: usize = size_of::<Option<Failure>>();

    fn of_this_thread() -> io::Result<*mut Option<Failure>> {
        FAILURE_PAGE.with(|page| {
            if let Some(page) = page.get() {
                return Ok(page.0);
            }
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
            // SAFETY: a new mapping touches no other memory.
            let mapped = unsafe { libc::mmap(std::ptr::null_mut(), Self::BYTES, access, kind, -1, 0) };
            if mapped == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            Ok(page.get_or_init(|| Self(mapped.cast())).0)
        })
    }
}

impl Drop for FailurePage {
    fn drop(&mut self) {
        // SAFETY: its thread is ending, and so has no child that could write to it.
        unsafe { libc::munmap(self.0.cast(), Self::BYTES) };
    }
}

/// Gives the pid once the child has executed a program or ended. `child` is told whether it was born in the
/// cgroup, and begins with every signal blocked. If it returns, the child exits with 127.
///
/// # Safety
/// `child` runs in this thread's memory while other threads go on, so it may make only system calls.
pub(super) unsafe fn start_child(
    cgroup: Option<&File>,
    child: &dyn Fn(bool) -> Failure,
) -> io::Result<(i32, Option<Failure>)> {
    let mut stack = [MaybeUninit::<u128>::uninit(); STACK_WORDS];
    let failure = FailurePage::of_this_thread()?;
    let mut start = Start { child, is_in_cgroup: true, failure };
    // SAFETY: the stack and `start` outlive the child's use of them, since this thread waits for it. No
    // handler of the agent's can run in the child.
    unsafe {
        failure.write_volatile(None);
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let mut pid = cgroup.map_or(-1, |cgroup| clone_into(cgroup, &mut stack, (&raw mut start).cast()));
        if pid < 0 {
            start.is_in_cgroup = false;
            let top = stack.as_mut_ptr_range().end.cast();
            pid = libc::clone(enter, top, SHARED | libc::SIGCHLD, (&raw mut start).cast());
        }
        let outcome =
            if pid < 0 { Err(io::Error::last_os_error()) } else { Ok((pid, failure.read_volatile())) };
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        outcome
    }
}

extern "C" fn enter(start: *mut c_void) -> c_int {
    // SAFETY: it is the `Start` of a parent that waits, and `_exit` runs none of the agent's clean-up.
    unsafe {
        let Start { child, is_in_cgroup, failure } = &*start.cast::<Start>();
        failure.write_volatile(Some(child(*is_in_cgroup)));
        libc::_exit(127)
    }
}

/// The C library has no call that takes both a stack and a cgroup. Negative on failure.
///
/// # Safety
/// `start` must be what [`enter`] takes.
unsafe fn clone_into(cgroup: &File, stack: &mut [MaybeUninit<u128>], start: *mut c_void) -> i32 {
    // The kernel's `struct clone_args`: flags first, then from the fifth on the exit signal and the stack.
    let (flags, signal, cgroup) =
        (SHARED as u64 | CLONE_INTO_CGROUP, libc::SIGCHLD as u64, cgroup.as_raw_fd() as u64);
    let arguments =
        [flags, 0, 0, 0, signal, stack.as_mut_ptr() as u64, size_of_val(stack) as u64, 0, 0, 0, cgroup];
    let pid: i64;
    // SAFETY: the parent sees a plain system call. The child, on its own aligned stack, never comes back.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call {enter}", "2:",
            enter = sym enter,
            inout("rax") libc::SYS_clone3 => pid,
            in("rdi") &arguments, in("rsi") size_of_val(&arguments), in("r12") start,
            out("rcx") _, out("r11") _,
        );
    }
    // SAFETY: without a stack and shared memory this is a fork, whose child never comes back.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        let mut arguments = arguments;
        arguments[0] = libc::CLONE_VFORK as u64 | CLONE_INTO_CGROUP;
        arguments[5] = 0;
        arguments[6] = 0;
        pid = libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) as i64;
        if pid == 0 {
            enter(start);
        }
    }
    pid as i32
}
