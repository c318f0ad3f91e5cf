use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::serve;

#[test]
fn slow_and_oversized_requests_are_cut_off_while_others_are_served() {
    let server = serve("", &[]);
    let huge_head = format!("GET /v1/auth HTTP/1.1\r\nx: {}", "x".repeat(140 << 10));
    let cases = [
        ("", ""),
        ("GET /v1/auth HTTP/1.1\r\nhost:", ""),
        ("POST /v1/check HTTP/1.1\r\ncontent-length: 9\r\n\r\n{", "HTTP/1.1 408"),
        (&huge_head, "HTTP/1.1 431"),
        ("\x16\x03\x01 not HTTP\r\n\r\n", "HTTP/1.1 400"),
    ];
    let streams = cases.map(|(sent, answer)| {
        let mut stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let _ = stream.write_all(sent.as_bytes());
        (stream, answer)
    });
    assert_eq!(server.get("/v1/auth").status, 200);
    for (mut stream, answer) in streams {
        let mut start = [0; 12];
        let length = stream.read(&mut start).expect("the server neither answered nor hung up");
        assert_eq!(String::from_utf8_lossy(&start[..length]), answer);
    }
}
