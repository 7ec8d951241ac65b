//! Stands between routers and a broker, to cut a connection in the middle of a commit.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::cluster::{Cluster, Extras, Listener};
use super::free_port;
use super::trial::Trial;

const END_TXN: [u8; 2] = [0, 26];
/// InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.
const TO_THE_COORDINATOR: [[u8; 2]; 4] = [[0, 22], [0, 24], [0, 25], END_TXN];
const TXN_OFFSET_COMMIT: [u8; 2] = [0, 28];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The broker never hears of the commit.
    BeforeRequest,
    /// The broker commits, and the router never hears of it.
    BeforeAnswer,
    /// The request goes nowhere, and its connection stays open until the broker ends it.
    Swallow,
    /// The same, for the request that takes the offsets to the group's coordinator.
    SwallowOffsets,
    /// Until it is taken back, the transaction coordinator is away for the replica with this name.
    Coordinator(&'static str),
}

impl Cut {
    fn applies_to(self, frame: &[u8]) -> bool {
        let api_key = [frame[4], frame[5]];
        match self {
            Self::Coordinator(name) => {
                TO_THE_COORDINATOR.contains(&api_key) && frame.windows(name.len()).any(|bytes| bytes == name.as_bytes())
            }
            Self::SwallowOffsets => api_key == TXN_OFFSET_COMMIT,
            Self::BeforeRequest | Self::BeforeAnswer | Self::Swallow => api_key == END_TXN,
        }
    }
}

/// Set it, and the next commit through any proxy that shares it takes it.
pub type Trigger = Arc<Mutex<Option<Cut>>>;

/// Starts a cluster behind proxies, and returns it with their addresses.
pub fn proxied_cluster(nodes: usize, trigger: &Trigger) -> (Arc<Cluster>, String) {
    let [ports, advertised] = [(); 2].map(|()| Vec::from_iter((0..nodes).map(|_| free_port())));
    advertised.iter().zip(&ports).for_each(|(&port, &broker)| start(port, broker, trigger.clone()));
    let brokers = advertised.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
    let proxied = Listener { name: "PROXIED", protocol: "PLAINTEXT", ports, advertised };
    (Cluster::start(nodes, &Extras { listeners: vec![proxied], ..Extras::default() }), brokers)
}

pub fn proxied_trial(nodes: usize) -> (Trial, Trigger) {
    let trigger = Trigger::default();
    let (cluster, brokers) = proxied_cluster(nodes, &trigger);
    let mut trial = Trial::on(cluster).with_topics();
    trial.brokers = brokers;
    (trial, trigger)
}

/// Returns once a commit has met the cut. `send` gives the router something to commit.
pub fn cut_a_commit(trigger: &Trigger, cut: Cut, send: impl FnOnce()) {
    *trigger.lock().unwrap() = Some(cut);
    send();
    super::wait_until("a commit is cut", || trigger.lock().unwrap().is_none());
}

fn start(port: u16, broker_port: u16, trigger: Trigger) {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let trigger = Arc::clone(&trigger);
            thread::spawn(move || {
                let Ok(broker) = TcpStream::connect(("127.0.0.1", broker_port)) else { return };
                let _ = relay(&client, &broker, &trigger);
                let _ = (client.shutdown(Shutdown::Both), broker.shutdown(Shutdown::Both));
            });
        }
    });
}

fn relay(mut client: &TcpStream, mut broker: &TcpStream, trigger: &Trigger) -> io::Result<()> {
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    let (mut answers, mut to_client) = (broker.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut answers, &mut to_client).and(to_client.shutdown(Shutdown::Both)));
    loop {
        let mut frame = vec![0; 4];
        client.read_exact(&mut frame)?;
        frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
        client.read_exact(&mut frame[4..])?;
        let mut armed = trigger.lock().unwrap();
        let cut = armed.filter(|cut| cut.applies_to(&frame));
        armed.take_if(|armed| cut.is_some() && !matches!(armed, Cut::Coordinator(_)));
        drop(armed);
        match cut {
            Some(Cut::BeforeRequest | Cut::Coordinator(_)) => return Ok(()),
            Some(Cut::BeforeAnswer) => {
                client.shutdown(Shutdown::Both)?;
                broker.write_all(&frame)?;
                thread::sleep(Duration::from_millis(50));
                return Ok(());
            }
            Some(Cut::Swallow | Cut::SwallowOffsets) => return io::copy(&mut client, &mut io::sink()).map(drop),
            None => {}
        }
        broker.write_all(&frame)?;
    }
}
