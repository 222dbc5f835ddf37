//! Pipes, through which Linux moves bulk data from socket to socket without copying it.
//!
//! A connection borrows one only while bytes are in it. Where there is none to be had, the relay copies instead.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

pub const PER_THREAD: usize = 16;
const CAPACITY: usize = 1 << 20;

/// A thread's pipes.
#[derive(Default)]
pub struct Pipes {
    spare: Vec<Pipe>,
    /// Cloned into each pipe, to count them.
    census: Rc<()>,
}

pub struct Pipe {
    output: OwnedFd,
    input: OwnedFd,
    pub held: usize,
    _counted: Rc<()>,
}

impl Pipes {
    pub fn borrow(&mut self) -> Option<Pipe> {
        self.spare.pop().or_else(|| {
            let (output, input) = (Rc::strong_count(&self.census) <= PER_THREAD).then(system::open)??;
            Some(Pipe { output, input, held: 0, _counted: self.census.clone() })
        })
    }

    /// A pipe that still holds bytes is dropped instead, so that they can never reach another connection.
    pub fn give_back(&mut self, pipe: Pipe) {
        if pipe.held == 0 {
            self.spare.push(pipe);
        }
    }
}

impl Pipe {
    pub fn fill(&mut self, from: &impl AsFd) -> io::Result<usize> {
        self.fill_up_to(from, CAPACITY)
    }

    pub fn fill_up_to(&mut self, from: &impl AsFd, limit: usize) -> io::Result<usize> {
        system::splice(from.as_fd(), self.input.as_fd(), limit.min(CAPACITY)).inspect(|count| self.held += count)
    }

    pub fn drain(&mut self, to: &impl AsFd) -> io::Result<usize> {
        system::splice(self.output.as_fd(), to.as_fd(), self.held).inspect(|count| self.held -= count)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::os::fd::{BorrowedFd, OwnedFd};

    use rustix::pipe::{self, PipeFlags, SpliceFlags};

    pub fn open() -> Option<(OwnedFd, OwnedFd)> {
        let (output, input) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        // Over its quota a user gets a smaller pipe, which works too.
        pipe::fcntl_setpipe_size(&input, super::CAPACITY).ok();
        Some((output, input))
    }

    pub fn splice(from: BorrowedFd, to: BorrowedFd, limit: usize) -> io::Result<usize> {
        Ok(pipe::splice(from, None, to, None, limit, SpliceFlags::MOVE | SpliceFlags::NONBLOCK)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::os::fd::{BorrowedFd, OwnedFd};

    pub fn open() -> Option<(OwnedFd, OwnedFd)> {
        None
    }

    pub fn splice(_: BorrowedFd, _: BorrowedFd, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
