//! A download from the sandbox, by each of its routes.

use crate::measure::{compare, time};
use crate::support::{Running, World, until};
use std::io::{Read, Write};

pub fn run() {
    const SIZE: usize = 2 << 30;
    let (world, listener) = (World::new(), std::net::TcpListener::bind("127.0.0.2:0").unwrap());
    let server = listener.local_addr().unwrap();
    let curl = format!("curl -sf -o /dev/null http://{server}/");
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
    let proxy = "http://${SOCKS_PROXY##*/}";
    let routes = [
        ("as a program dials", String::new()),
        ("by CONNECT", format!("-p -x {proxy}")),
        ("as plain HTTP through the proxy", format!("-x {proxy}")),
    ];
    for (route, options) in routes {
        world.write("fetch.sh", format!("{curl} {options}"));
        compare(&format!("2 GiB {route}"), "direct loopback", 7, || {
            (
                time(&world, "byleave exec -- sh fetch.sh", "README.md"),
                time(&world, &curl, "README.md"),
            )
        });
    }

    // What any third process between the two costs on this machine.
    let relay = format!("127.0.0.3:{}", server.port());
    let listen = format!("TCP-LISTEN:{},bind=127.0.0.3,fork,reuseaddr", server.port());
    let socat = ["-d", "-d", "-b", "1048576", &listen, &format!("TCP:{server}")];
    let socat = Running::start(world.program("socat").args(socat), b"");
    until(|| "socat".into(), || socat.printed().concat().contains("listening").then_some(()));
    world.write("fetch.sh", &curl);
    compare("2 GiB as a program dials", "through socat, with no sandbox", 7, || {
        (
            time(&world, "byleave exec -- sh fetch.sh", "README.md"),
            time(&world, &format!("curl -sf -o /dev/null http://{relay}/"), "README.md"),
        )
    });
}
