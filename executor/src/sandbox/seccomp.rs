//! The system calls that neither a sandbox nor a container may make. They concern namespaces, mounts, the kernel's keys,
//! modules, tracing and clocks. The others that Docker's default profile refuses are obsolete or need a capability.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde_json::{Value, json};

/// The name of a constant of `libc`, and its number.
type Call = (&'static str, i64);

macro_rules! calls {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}

const REFUSED: &[Call] = calls!(
    SYS_acct SYS_add_key SYS_bpf SYS_clock_settime SYS_delete_module SYS_fanotify_init SYS_finit_module SYS_fsconfig
    SYS_fsmount SYS_fsopen SYS_fspick SYS_init_module SYS_io_uring_enter SYS_io_uring_register SYS_io_uring_setup SYS_kcmp
    SYS_kexec_load SYS_keyctl SYS_migrate_pages SYS_mount SYS_mount_setattr SYS_move_mount SYS_move_pages
    SYS_open_by_handle_at SYS_open_tree SYS_perf_event_open SYS_pidfd_getfd SYS_pivot_root SYS_process_madvise SYS_quotactl
    SYS_reboot SYS_request_key SYS_setdomainname SYS_sethostname SYS_setns SYS_settimeofday SYS_swapoff SYS_swapon SYS_syslog
    SYS_umount2 SYS_unshare SYS_userfaultfd SYS_vhangup
);
/// Each is refused if its first argument, under the mask, has the value.
const REFUSED_WITH: [(Call, u64, u64); 2] = [
    (("SYS_clone", libc::SYS_clone), libc::CLONE_NEWUSER as u64, libc::CLONE_NEWUSER as u64),
    (("SYS_socket", libc::SYS_socket), u32::MAX as u64, libc::AF_VSOCK as u64),
];
/// A filter cannot see its flags. The C library uses `clone` if it seems to be missing.
const MISSING: Call = ("SYS_clone3", libc::SYS_clone3);
/// With this bit, x86-64 has each call a second time.
const X32: i64 = 0x4000_0000;

/// For runc.
pub fn profile() -> Value {
    let name = |(name, _): &Call| name.trim_start_matches("SYS_");
    let refuse = |names: Vec<&str>, errno: i32, args: Value| json!({ "names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": args });
    let mut rules = vec![
        refuse(REFUSED.iter().map(name).collect(), libc::EPERM, json!([])),
        refuse(vec![name(&MISSING)], libc::ENOSYS, json!([])),
    ];
    for (call, mask, value) in REFUSED_WITH {
        rules.push(refuse(
            vec![name(&call)],
            libc::EPERM,
            json!([{ "index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": value }]),
        ));
    }
    // Without them, 32-bit programs would be killed.
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({ "defaultAction": "SCMP_ACT_ALLOW", "architectures": architectures, "syscalls": rules })
}

/// The same for the kernel.
pub fn filters() -> anyhow::Result<[BpfProgram; 2]> {
    let mut refused = Vec::from_iter(REFUSED.iter().map(|(_, number)| (*number, Vec::new())));
    for ((_, number), mask, value) in REFUSED_WITH {
        let condition =
            SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(mask), value)?;
        refused.push((number, vec![SeccompRule::new(vec![condition])?]));
    }
    Ok([filter(refused, libc::EPERM)?, filter(vec![(MISSING.1, Vec::new())], libc::ENOSYS)?])
}

fn filter(rules: Vec<(i64, Vec<SeccompRule>)>, errno: i32) -> anyhow::Result<BpfProgram> {
    let both = |(number, rules): (i64, Vec<SeccompRule>)| [(number | X32, rules.clone()), (number, rules)];
    let rules = BTreeMap::from_iter(rules.into_iter().flat_map(both));
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(filter.try_into()?)
}
