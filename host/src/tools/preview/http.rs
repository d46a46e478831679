//! Just enough HTTP for one person's browser: a thread and a request a connection, each bounded in size and time.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::runtime::panics::catch_panic;
use crate::{Error, ErrorKind, Result};

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_CONNECTIONS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);
const POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; worker-src 'self'; \
                      connect-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'";

pub(super) struct Request {
    /// Without its leading slash and its query.
    pub path: String,
    /// That of the site which the client means, if it says.
    pub stamp: Option<String>,
    /// Present for a POST.
    pub body: Option<Vec<u8>>,
}

pub(super) struct Reply {
    pub status: u16,
    pub media_type: &'static str,
    pub body: Vec<u8>,
    /// See [`culprit`].
    culprit: Option<&'static str>,
}

impl Reply {
    pub fn found(media_type: &'static str, body: Vec<u8>) -> Self {
        Self { status: 200, media_type, body, culprit: None }
    }

    pub fn refusal(status: u16, text: impl ToString) -> Self {
        Self { status, media_type: "text/plain; charset=utf-8", body: text.to_string().into(), culprit: None }
    }

    fn failure(error: Error) -> Self {
        let status = if error.kind() == ErrorKind::Engine { 500 } else { 400 };
        Self { culprit: Some(culprit(&error)), ..Self::refusal(status, error) }
    }
}

/// The `kind` that the JavaScript package gives this error.
pub(super) fn culprit(error: &Error) -> &'static str {
    if error.kind() == ErrorKind::Usage { "recipe" } else { "data" }
}

pub(crate) struct Server {
    listener: TcpListener,
    host: String,
    pub address: SocketAddr,
}

impl Server {
    pub fn bind(host: &str, port: u16) -> Result<Self> {
        let bound = TcpListener::bind((host, port)).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|error| {
            Error::new(ErrorKind::Io(error.kind()), format!("cannot listen on {host}, port {port}: {error}"))
                .with_remedy("choose another --port or --host")
        })?;
        Ok(Self { listener, host: host.into(), address })
    }

    /// Answers until the process is ended.
    pub(super) fn serve(&self, answer: impl Fn(&Request) -> Result<Reply> + Sync) {
        let open = AtomicUsize::new(0);
        thread::scope(|scope| {
            for mut stream in
                self.listener.incoming().flatten().filter(|_| open.load(Ordering::Relaxed) < MAX_CONNECTIONS)
            {
                let open = &open;
                let answer = &answer;
                open.fetch_add(1, Ordering::Relaxed);
                let started = thread::Builder::new().name("epifeed-http".into()).spawn_scoped(scope, move || {
                    // A browser that has gone away needs no answer.
                    self.converse(&mut stream, answer).ok();
                    open.fetch_sub(1, Ordering::Relaxed);
                });
                if started.is_err() {
                    open.fetch_sub(1, Ordering::Relaxed);
                }
            }
        });
    }

    fn converse(&self, stream: &mut TcpStream, answer: impl Fn(&Request) -> Result<Reply>) -> io::Result<()> {
        let reply = self.read(stream)?.and_then(|request| catch_panic(|| answer(&request)).map_err(Reply::failure));
        let (Ok(reply) | Err(reply)) = reply;
        let Reply { status, media_type, body, culprit } = reply;
        let culprit = culprit.map_or(String::new(), |kind| format!("X-Epifeed-Error: {kind}\r\n"));
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        let head = format!(
            "HTTP/1.1 {status} {}\r\nContent-Type: {media_type}\r\nContent-Length: {}\r\nContent-Security-Policy: {POLICY}\r\n\
             Cross-Origin-Resource-Policy: same-origin\r\nX-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n\
             {culprit}Connection: close\r\n\r\n",
            if status == 200 { "OK" } else { "Refused" },
            body.len()
        );
        stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(&body))?;
        // Closing with a request still unread would reset the connection, and the refusal would be lost.
        if status != 200 {
            stream.shutdown(std::net::Shutdown::Write)?;
            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
            io::copy(&mut stream.take(16 * MAX_BODY_BYTES as u64), &mut io::sink())?;
        }
        Ok(())
    }

    fn read(&self, stream: &mut TcpStream) -> io::Result<std::result::Result<Request, Reply>> {
        let deadline = Instant::now() + PATIENCE;
        let mut bytes = Vec::new();
        let mut read_more = |bytes: &mut Vec<u8>| {
            let mut part = [0; 8192];
            stream.set_read_timeout(Some(
                deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?,
            ))?;
            let count = Some(stream.read(&mut part)?).filter(|&count| count > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
            bytes.extend(&part[..count]);
            Ok::<(), io::Error>(())
        };
        let (path, start, length) = loop {
            read_more(&mut bytes)?;
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Request::new(&mut headers);
            match head.parse(&bytes) {
                Ok(httparse::Status::Complete(start)) if start <= MAX_HEAD_BYTES => match self.admit(&head) {
                    Ok(length) => break (head.path.unwrap_or_default().to_owned(), start, length),
                    Err(refusal) => return Ok(Err(refusal)),
                },
                Ok(_) if bytes.len() <= MAX_HEAD_BYTES => {}
                _ => return Ok(Err(Reply::refusal(400, "the request is malformed, or its head is too long"))),
            }
        };
        while bytes.len() < start + length.unwrap_or(0) {
            read_more(&mut bytes)?;
        }
        let (path, query) = path.split_once('?').unwrap_or((&path, ""));
        let path = path.strip_prefix('/').unwrap_or("?").to_owned();
        let stamp = query.strip_prefix("stamp=").map(str::to_owned);
        Ok(Ok(Request { path, stamp, body: length.map(|length| bytes[start..][..length].to_vec()) }))
    }

    /// The length of a POST's body.
    fn admit(&self, head: &httparse::Request) -> std::result::Result<Option<usize>, Reply> {
        let header = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(found.value).ok()
        };
        // Another site can point its own name at this address, but then sends that name.
        let host = header("Host").unwrap_or_default();
        let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
        let is_our_address = |address: IpAddr| address.is_loopback() || !self.address.ip().is_loopback();
        if !([&self.host, "localhost"].iter().any(|ours| name.eq_ignore_ascii_case(ours))
            || name.trim_matches(['[', ']']).parse().is_ok_and(is_our_address))
        {
            return Err(Reply::refusal(403, "the Host header is not this server's; open the address that it printed"));
        }
        match (head.method, header("Content-Length").and_then(|length| length.parse().ok())) {
            (Some("GET"), _) => Ok(None),
            // No form or simple request from another site can carry this header.
            (Some("POST"), _) if header("X-Epifeed").is_none() => {
                Err(Reply::refusal(403, "a POST needs the header X-Epifeed"))
            }
            (Some("POST"), Some(length @ ..=MAX_BODY_BYTES)) => Ok(Some(length)),
            (Some("POST"), _) => Err(Reply::refusal(413, "a recipe needs a Content-Length, of at most 1 MiB")),
            _ => Err(Reply::refusal(405, "only GET and POST are answered")),
        }
    }
}
