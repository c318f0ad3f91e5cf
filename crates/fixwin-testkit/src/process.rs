use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use crate::eventually;

/// A port that is free, as is the one 10,000 above it, which Redis Cluster takes. Both lie below
/// the range from which the kernel picks, so no other connection takes them in the meantime.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate =
        |_| 10_000 + ((std::process::id() % 40 * 250 + NEXT.fetch_add(1, Relaxed)) % 10_000) as u16;
    (0..10_000).map(candidate).find(|&port| is_free(port) && is_free(port + 10_000)).unwrap()
}

/// Binds, but never listens. A child that another test is starting holds a copy of this socket for a
/// moment, and a listening copy would pass for the server.
fn is_free(port: u16) -> bool {
    let socket =
        socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// A child process whose output is kept. Dropping it ends the child and the child's own children.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(log.path()).unwrap();
        let child =
            command.stdin(Stdio::null()).stdout(output()).stderr(output()).process_group(0).spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot start {command:?}: {error}; ./scripts/test installs it")
        });
        Self { child, log }
    }

    /// Starts a server, and waits until it listens on `port`.
    pub fn listening(command: &mut Command, port: u16) -> Self {
        let mut process = Self::start(command);
        eventually(&format!("{command:?} listens"), || {
            assert!(process.exit_status().is_none(), "{command:?} ended");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        process
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// The log, once it holds `words`. A server may answer a request before it has written of it.
    #[track_caller]
    pub fn log_with(&self, words: &str) -> String {
        eventually(&format!("the log has {words:?}"), || self.log().contains(words));
        self.log()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn kill(&mut self) {
        if self.exit_status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
            // Under faketime it leaves these behind, in the way of the next one that gets its id.
            for name in ["faketime_shm", "sem.faketime_sem"] {
                let _ = fs::remove_file(format!("/dev/shm/{name}_{}", self.id()));
            }
        }
    }

    /// User and system time so far, of all threads. Linux only.
    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let fields = stat.rsplit(") ").next().unwrap().split(' ');
        let ticks: u64 = fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
        Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32
    }

    /// A figure of `/proc/ID/status`, such as `VmRSS`, in bytes. Linux only.
    pub fn memory(id: u32, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- output of process {}:\n{}", self.id(), self.log());
        }
    }
}
