//! The threads that carry connections, each with an event loop of its own.
//!
//! A round notes all events before it acts on any. So no event can reach a session that took over the slot, or the
//! token, of one that closed in the same round.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use slab::Slab;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::plan::{Cut, Listener};
use super::relay::{End, Scratch};
use super::session::{Next, Session, Turn};
use super::sockets;

const WAKER: Token = Token(usize::MAX);
/// From here up, tokens are listeners. Below, they are twice a session's key, plus one for its server's socket.
const FIRST_LISTENER: usize = usize::MAX / 2;
const EVENTS_A_ROUND: usize = 256;
const ACCEPTS_A_ROUND: usize = 64;
/// How long a listener rests when the machine has run out of files or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub enum Command {
    /// Only an address that is new comes with a socket. `capacity` limits all threads' connections together.
    Serve {
        listeners: Vec<(Arc<Listener>, Option<TcpListener>)>,
        capacity: usize,
    },
    CloseDead,
    /// Stop listening, and end when the last connection has.
    Drain,
}

#[derive(Clone)]
pub struct Workers(Arc<[(mpsc::Sender<Command>, Waker)]>);

impl Workers {
    /// Also returns a task for each thread, which ends when that does.
    pub fn start(count: usize) -> io::Result<(Self, JoinSet<io::Result<()>>)> {
        let (mut handles, mut running, open) = (Vec::new(), JoinSet::new(), Arc::new(AtomicUsize::new(0)));
        for number in 0..count {
            let (poll, open) = (Poll::new()?, open.clone());
            let ((sender, commands), (report, ended)) = (mpsc::channel(), oneshot::channel());
            handles.push((sender, Waker::new(poll.registry(), WAKER)?));
            let work = move || report.send(Worker::new(poll, open).run(&commands)).ok();
            thread::Builder::new().name(format!("proxy-{number}")).spawn(work)?;
            running.spawn(async { ended.await.map_err(io::Error::other)? });
        }
        Ok((Self(handles.into()), running))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn tell_each(&self, mut command: impl FnMut() -> Command) {
        // The end of a thread is reported by its task.
        for (sender, waker) in self.0.iter() {
            sender.send(command()).ok();
            waker.wake().ok();
        }
    }
}

struct Worker {
    poll: Poll,
    doors: Slab<Door>,
    sessions: Slab<Slot>,
    /// Sessions with work to do.
    due: Vec<usize>,
    /// One for each session, at or before its deadline. Traffic moves deadlines without touching this.
    alarms: BTreeSet<(Instant, usize)>,
    scratch: Scratch,
    now: Instant,
    open: Arc<AtomicUsize>,
    capacity: usize,
    is_draining: bool,
}

struct Door {
    listener: Arc<Listener>,
    socket: TcpListener,
    /// When to accept next; None if nobody is waiting.
    due: Option<Instant>,
}

struct Slot {
    session: Session,
    alarm: Option<Instant>,
    is_due: bool,
}

impl Worker {
    fn new(poll: Poll, open: Arc<AtomicUsize>) -> Self {
        let (doors, sessions, due, alarms) = Default::default();
        let (scratch, now) = (Scratch::new(), Instant::now());
        Self { poll, doors, sessions, due, alarms, scratch, now, open, capacity: 0, is_draining: false }
    }

    fn run(mut self, commands: &mpsc::Receiver<Command>) -> io::Result<()> {
        let (mut events, mut batch) = (Events::with_capacity(EVENTS_A_ROUND), Vec::new());
        while !(self.is_draining && self.sessions.is_empty()) {
            self.wait(&mut events)?;
            for command in commands.try_iter() {
                self.obey(command)?;
            }
            mem::swap(&mut batch, &mut self.due);
            batch.drain(..).for_each(|key| self.advance(key));
            for key in 0..self.doors.capacity() {
                self.accept(key, ACCEPTS_A_ROUND);
            }
        }
        Ok(())
    }

    fn wait(&mut self, events: &mut Events) -> io::Result<()> {
        let wakes = self.doors.iter().filter_map(|(_, door)| door.due);
        let wakes = wakes.chain(self.alarms.first().map(|alarm| alarm.0)).chain(self.due.first().map(|_| self.now));
        match self.poll.poll(events, wakes.min().map(|wake| wake.saturating_duration_since(self.now))) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => self.now = Instant::now(),
        }
        for event in events.iter().filter(|event| event.token() != WAKER) {
            let Token(token) = event.token();
            if let Some(door) = token.checked_sub(FIRST_LISTENER).and_then(|key| self.doors.get_mut(key)) {
                door.due.get_or_insert(self.now);
            } else if let Some(slot) = self.sessions.get_mut(token / 2) {
                slot.session.note(event, token % 2 == 1);
                self.make_due(token / 2);
            }
        }
        while let Some(&(_, key)) = self.alarms.first().filter(|alarm| alarm.0 <= self.now) {
            self.alarms.pop_first();
            self.sessions[key].alarm = None;
            self.make_due(key);
        }
        Ok(())
    }

    fn obey(&mut self, command: Command) -> io::Result<()> {
        match command {
            Command::Serve { listeners, capacity } => {
                self.capacity = capacity;
                self.close_doors(|address| listeners.iter().all(|(listener, _)| listener.address != address));
                for (listener, socket) in listeners {
                    self.open_door(listener, socket)?;
                }
            }
            Command::CloseDead => {
                let dead = self.sessions.iter().filter(|(_, slot)| slot.session.has_dead_server(self.now));
                for key in Vec::from_iter(dead.map(|(key, _)| key)) {
                    let next = self.sessions[key].session.abandon_server(self.now);
                    self.follow(key, next);
                }
            }
            Command::Drain => {
                self.close_doors(|_| true);
                self.is_draining = true;
            }
        }
        Ok(())
    }

    fn open_door(&mut self, listener: Arc<Listener>, socket: Option<TcpListener>) -> io::Result<()> {
        if let Some(mut socket) = socket {
            let token = Token(FIRST_LISTENER + self.doors.vacant_key());
            self.poll.registry().register(&mut socket, token, Interest::READABLE)?;
            self.doors.insert(Door { listener, socket, due: None });
        } else if let Some((_, door)) =
            self.doors.iter_mut().find(|(_, door)| door.listener.address == listener.address)
        {
            door.listener = listener;
        }
        Ok(())
    }

    fn close_doors(&mut self, is_unwanted: impl Fn(SocketAddr) -> bool) {
        let unwanted = self.doors.iter().filter(|(_, door)| is_unwanted(door.listener.address));
        for key in Vec::from_iter(unwanted.map(|(key, _)| key)) {
            // Closing would reset those that the kernel has already let in.
            self.doors[key].due = Some(self.now);
            self.accept(key, self.capacity);
            self.doors.remove(key);
        }
    }

    fn accept(&mut self, key: usize, most: usize) {
        for _ in 0..most {
            let door = self.doors.get_mut(key).filter(|door| door.due.is_some_and(|due| due <= self.now));
            let Some(door) = door else { return };
            match door.socket.accept() {
                Ok((stream, source)) => {
                    let listener = door.listener.clone();
                    self.admit(listener, stream, source);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => door.due = None,
                Err(error) if sockets::is_local(&error) => {
                    tracing::warn!("{} cannot accept connections: {error}", door.listener.name);
                    door.due = Some(self.now + ACCEPT_PAUSE);
                }
                // That one connection has already broken.
                Err(_) => {}
            }
        }
    }

    fn admit(&mut self, listener: Arc<Listener>, stream: TcpStream, source: SocketAddr) {
        let counters = &listener.counters;
        counters.accepted.fetch_add(1, Relaxed);
        let (here, in_all) = (counters.open.fetch_add(1, Relaxed), self.open.fetch_add(1, Relaxed));
        let key = self.sessions.vacant_key();
        let has_room = here < listener.max_connections && in_all < self.capacity;
        let Some(Ok(client)) = has_room.then(|| End::register(stream, self.poll.registry(), Token(2 * key))) else {
            return self.release(&listener, Some(Cut::Limit));
        };
        let session = Session::new(listener, client, source, self.now);
        self.sessions.insert(Slot { session, alarm: None, is_due: false });
        self.advance(key);
    }

    fn advance(&mut self, key: usize) {
        let Some(slot) = self.sessions.get_mut(key) else { return };
        slot.is_due = false;
        let (registry, token) = (self.poll.registry(), Token(2 * key + 1));
        let next = slot.session.advance(&mut Turn { registry, scratch: &mut self.scratch, now: self.now, token });
        self.follow(key, next);
    }

    fn follow(&mut self, key: usize, next: Next) {
        let Slot { session, alarm, .. } = &mut self.sessions[key];
        match next {
            Next::Again => self.make_due(key),
            Next::Wait if alarm.is_some_and(|alarm| alarm <= session.deadline) => {}
            Next::Wait => {
                if let Some(late) = alarm.replace(session.deadline) {
                    self.alarms.remove(&(late, key));
                }
                self.alarms.insert((session.deadline, key));
            }
            Next::Close(cut) => {
                let Slot { session, alarm, .. } = self.sessions.remove(key);
                if let Some(alarm) = alarm {
                    self.alarms.remove(&(alarm, key));
                }
                self.release(&session.listener, cut);
            }
        }
    }

    fn make_due(&mut self, key: usize) {
        if !mem::replace(&mut self.sessions[key].is_due, true) {
            self.due.push(key);
        }
    }

    fn release(&self, listener: &Listener, cut: Option<Cut>) {
        listener.counters.open.fetch_sub(1, Relaxed);
        self.open.fetch_sub(1, Relaxed);
        if let Some(cut) = cut {
            listener.count(cut);
        }
    }
}
