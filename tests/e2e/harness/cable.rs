//! A TCP relay to etcd, on loopback, that fails on demand, and that can hold one request back.

use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{block_on, free_port};

/// The head of the HTTP/2 frame that answers a ping.
const PONG: &[u8] = &[0, 0, 8, 6, 1, 0, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Connections break.
    Cut,
    /// Nothing passes. What was sent meanwhile arrives once the cable is mended.
    Silent,
    /// The server answers nothing but HTTP/2 pings. There is no mending its connections.
    Hung,
}

pub struct Cable {
    pub url: String,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    target: String,
    /// With the text that the first bytes of a connection must hold for it to be hit.
    fault: watch::Sender<Option<(Fault, String)>>,
    traps: Mutex<Vec<Weak<Trap>>>,
}

/// Holds back what one connection sends, from the first read that has its sign.
pub struct Trap {
    sign: String,
    edit: fn(&mut [u8]),
    pub sprung: CancellationToken,
    /// Cancel it to send on what was held, whatever the cable's fault.
    pub released: CancellationToken,
}

impl Cable {
    /// To an `http://` URL.
    pub fn to(url: &str) -> Self {
        let target = url.replace("http://", "");
        let address = format!("127.0.0.1:{}", free_port());
        let listener = block_on(TcpListener::bind(&address)).unwrap();
        let shared = Arc::new(Shared { target, fault: watch::Sender::new(None), traps: Mutex::default() });
        let serving = shared.clone();
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                connections.spawn(serving.clone().carry(near));
                while connections.try_join_next().is_some() {}
            }
        };
        let (task,) = block_on(async { (tokio::spawn(serve),) });
        Self { url: format!("http://{address}"), shared, _task: AbortOnDropHandle::new(task) }
    }

    pub fn fail(&self, fault: Fault) {
        self.fail_for("", fault);
    }

    /// Hits only the connections whose first bytes hold `greeting`.
    pub fn fail_for(&self, greeting: &str, fault: Fault) {
        self.shared.fault.send_replace(Some((fault, greeting.into())));
    }

    pub fn mend(&self) {
        self.shared.fault.send_replace(None);
    }

    /// It springs once, unless it is dropped first. `edit` sees what was held before that is sent on.
    pub fn trap(&self, sign: &str, edit: fn(&mut [u8])) -> Arc<Trap> {
        let (sprung, released) = (CancellationToken::new(), CancellationToken::new());
        let trap = Arc::new(Trap { sign: sign.into(), edit, sprung, released });
        self.shared.traps.lock().push(Arc::downgrade(&trap));
        trap
    }
}

impl Shared {
    async fn carry(self: Arc<Self>, mut near: TcpStream) -> io::Result<()> {
        near.set_nodelay(true)?;
        let first = read(&mut near).await?;
        tokio::select! {
            biased;
            _ = self.until(&first, |fault| fault == Some(Fault::Cut)) => Ok(()),
            outcome = self.pump(&first, near) => outcome,
        }
    }

    async fn pump(&self, first: &[u8], near: TcpStream) -> io::Result<()> {
        let far = TcpStream::connect(&self.target).await?;
        far.set_nodelay(true)?;
        let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.into_split(), far.into_split());
        let passable = || self.until(first, |fault| matches!(fault, None | Some(Fault::Hung)));
        let up = async {
            let mut bytes = first.to_vec();
            loop {
                if let Some(trap) = self.spring(&bytes) {
                    while let Some(Ok(more)) = trap.released.run_until_cancelled(read(&mut from_near)).await {
                        bytes.extend(more);
                    }
                    trap.released.cancelled().await;
                    (trap.edit)(&mut bytes);
                } else {
                    passable().await;
                }
                to_far.write_all(&bytes).await?;
                bytes = read(&mut from_near).await?;
            }
        };
        let down = async {
            loop {
                let mut bytes = read(&mut from_far).await?;
                if passable().await == Some(Fault::Hung) {
                    bytes = bytes.windows(PONG.len() + 8).find(|frame| frame.starts_with(PONG)).unwrap_or(&[]).into();
                }
                to_near.write_all(&bytes).await?;
            }
        };
        tokio::select! {
            outcome = up => outcome,
            outcome = down => outcome,
        }
    }

    /// Waits until the fault of the connection that began with `first` is a wanted one, and returns it.
    async fn until(&self, first: &[u8], is_wanted: fn(Option<Fault>) -> bool) -> Option<Fault> {
        let own = |set: &Option<(Fault, String)>| set.as_ref().filter(|it| holds(first, &it.1)).map(|it| it.0);
        let mut faults = self.fault.subscribe();
        own(&faults.wait_for(|set| is_wanted(own(set))).await.unwrap())
    }

    fn spring(&self, bytes: &[u8]) -> Option<Arc<Trap>> {
        let traps = self.traps.lock();
        let mut set = traps.iter().filter_map(Weak::upgrade).filter(|trap| !trap.sprung.is_cancelled());
        set.find(|trap| holds(bytes, &trap.sign)).inspect(|trap| trap.sprung.cancel())
    }
}

/// The end of the stream is an error too.
async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(64 << 10);
    if from.read_buf(&mut bytes).await? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(bytes) }
}

fn holds(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}
