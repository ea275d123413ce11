//! The resolver. The input is one DNS query.

use byleave_proxy::{Destination, Names};
use simple_dns::rdata::RData;
use simple_dns::{Packet, PacketFlag};
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::LazyLock;

/// The client's and the server's.
static SOCKETS: LazyLock<[UdpSocket; 2]> = LazyLock::new(|| {
    let [client, server] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    client.connect(server.local_addr().unwrap()).unwrap();
    client.set_nonblocking(true).unwrap();
    server.set_nonblocking(true).unwrap();
    [client, server]
});

fn ask(names: &Names, query: &[u8]) -> Option<Vec<u8>> {
    let [client, server] = &*SOCKETS;
    client.send(query).unwrap();
    names.answer(server, |report| {
        assert!(!report.contains(char::is_control), "a report stays text: {report:?}");
    });
    let mut reply = [0; 4096];
    client.recv(&mut reply).ok().map(|length| reply[..length].to_vec())
}

pub fn check(query: &[u8]) {
    let names = Names::default();
    let Some(bytes) = ask(&names, query) else { return };
    let (question, reply) = (Packet::parse(query).unwrap(), Packet::parse(&bytes).unwrap());
    assert!(reply.has_flags(PacketFlag::RESPONSE) && reply.id() == question.id());
    assert_eq!(ask(&names, &bytes), None, "a reply gets no reply");

    for answer in &reply.answers {
        let RData::A(record) = &answer.rdata else { panic!("only addresses are given out") };
        let address = Ipv4Addr::from_bits(record.address);
        if address == Ipv4Addr::LOCALHOST {
            continue;
        }
        assert!(matches!(address.octets(), [198, 18 | 19, ..]), "{address} could be a real host's");
        let dialled = names.destination((address, 443).into());
        let asked = Destination::new(&question.questions[0].qname.to_string(), 443);
        assert_eq!(Some(&dialled), asked.as_ref(), "the address leads to the name in the query");
        assert_eq!(Destination::new(&dialled.host, 443), asked, "a host has one spelling");
    }
}
