//! Opens sockets, and says how many the process can afford.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpListener;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::pipe;
use super::plan::Plan;

/// The kernel cuts it down to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;
const KEEPALIVE: Duration = Duration::from_secs(60);
/// For the standard streams, the runtime, scrapes and reloads.
const SPARE_FILES: usize = 48;

/// One socket for each thread. The kernel spreads new connections over them.
pub fn listen(address: SocketAddr, threads: usize) -> io::Result<Vec<TcpListener>> {
    let bind = |is_shared| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(is_shared)?;
        socket.bind(&address.into())?;
        io::Result::Ok(socket)
    };
    // Otherwise a second proxy would start without a word, and take half of the first one's connections.
    drop(bind(false)?);
    let listen = |_| {
        let socket = bind(true)?;
        // Accepted sockets inherit these, which saves two calls on each.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 4))?;
        socket.set_nonblocking(true)?;
        socket.listen(BACKLOG)?;
        Ok(TcpListener::from_std(socket.into()))
    };
    (0..threads).map(listen).collect()
}

/// For a listener whose clients speak first.
#[cfg(target_os = "linux")]
pub fn tune_for_http(listener: &TcpListener) -> io::Result<()> {
    use nix::sys::socket::sockopt::SetUsize;
    use nix::{libc, setsockopt_impl};

    /// What the kernel may hold for a client beyond what is in flight. Otherwise each slow one takes megabytes of it.
    const MOST_UNSENT: u32 = 32 * 1024;
    /// The kernel keeps a connection until its first bytes come, or for so many seconds. That saves a thread one waking.
    const LONGEST_DEFERRAL: usize = 1;

    #[derive(Clone)]
    struct DeferAccept;
    setsockopt_impl!(DeferAccept, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, usize, SetUsize);
    nix::sys::socket::setsockopt(listener, DeferAccept, &LONGEST_DEFERRAL)?;
    socket2::SockRef::from(listener).set_tcp_notsent_lowat(MOST_UNSENT)
}

/// The connections that fit, at two files each, while leaving enough for checks and reloads.
pub(super) fn capacity(plan: &Plan, threads: usize) -> usize {
    let files = file_limit();
    let checks: usize = plan.pools.iter().map(|pool| pool.members.len()).sum();
    let reserved = SPARE_FILES + checks + threads * (2 + plan.listeners.len() + 2 * pipe::PER_THREAD);
    (files - reserved.min(files / 2)) / 2
}

/// Raises the limit on open files as far as it goes, and returns it.
pub fn file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let files = if raised.is_ok() { limit.maximum } else { limit.current };
    files.map_or(usize::MAX, |files| files as usize)
}

/// Whether this machine has run out of something, which is no fault of the other end.
pub fn is_local(error: &io::Error) -> bool {
    let local = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM, Errno::NOSPC, Errno::ADDRNOTAVAIL];
    Errno::from_io_error(error).is_some_and(|errno| local.contains(&errno))
}
