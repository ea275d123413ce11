//! A download through the sandbox's proxy.

use crate::measure::{compare, time};
use crate::support::World;
use std::io::{Read, Write};

pub fn run() {
    const SIZE: usize = 2 << 30;
    let (world, listener) = (World::new(), std::net::TcpListener::bind("127.0.0.2:0").unwrap());
    let curl = format!("curl -sf -o /dev/null http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let block = vec![0; 1 << 20];
        for mut stream in listener.incoming().flatten() {
            let _ = stream
                .read(&mut [0; 4096])
                .and_then(|_| write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n"));
            (0..SIZE >> 20).for_each(|_| stream.write_all(&block).unwrap());
        }
    });
    world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2']");
    compare("2 GiB through the proxy", "direct loopback", 7, || {
        (
            time(&world, &format!("byleave exec -- {curl}"), "README.md"),
            time(&world, &curl, "README.md"),
        )
    });
}
