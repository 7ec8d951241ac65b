//! A router with HTTP ingest.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::free_port;
use super::process::Process;
use super::trial::Trial;

pub struct Door {
    pub router: Process,
    pub port: u16,
}

impl Door {
    pub fn open(trial: &Trial, arguments: &[&str]) -> Self {
        let port = free_port();
        Self {
            router: trial.router(&[&["--ingest-addr", &format!("127.0.0.1:{port}")], arguments].concat()).ready(),
            port,
        }
    }

    pub fn request(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> reqwest::blocking::Response {
        let request =
            reqwest::blocking::Client::new().post(format!("http://127.0.0.1:{}{path}", self.port)).body(body.into());
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value)).send().unwrap()
    }

    /// The status, the Retry-After header and the reply.
    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> (u16, bool, Value) {
        let response = self.request(path, headers, body);
        (
            response.status().as_u16(),
            response.headers().contains_key("retry-after"),
            serde_json::from_reader(response).unwrap(),
        )
    }

    pub fn send_raw(&self, request: &str) -> String {
        let mut connection = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        connection.write_all(request.as_bytes()).unwrap();
        let mut status_line = [0; 12];
        connection.read_exact(&mut status_line).unwrap();
        String::from_utf8_lossy(&status_line).into_owned()
    }
}
