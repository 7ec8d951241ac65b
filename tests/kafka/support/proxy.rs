//! Stands between routers and a broker, to cut a connection in the middle of a commit.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::cluster::{Cluster, Extras, Listener};
use super::free_port;

const END_TXN: [u8; 2] = [0, 26];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// The broker never hears of the commit.
    BeforeRequest,
    /// The broker commits, and the router never hears of it.
    BeforeAnswer,
    /// The request goes nowhere, and its connection stays open until the broker ends it.
    Swallow,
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
        let cut = trigger.lock().unwrap().take_if(|_| frame[4..6] == END_TXN);
        match cut {
            Some(Cut::BeforeRequest) => return Ok(()),
            Some(Cut::BeforeAnswer) => {
                client.shutdown(Shutdown::Both)?;
                broker.write_all(&frame)?;
                thread::sleep(Duration::from_millis(50));
                return Ok(());
            }
            Some(Cut::Swallow) => return io::copy(&mut client, &mut io::sink()).map(drop),
            None => {}
        }
        broker.write_all(&frame)?;
    }
}
