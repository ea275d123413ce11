//! A session's name server. It gives each name an address of its own, and asks nobody: a query must not leave the
//! machine before its host is approved. A connection to that address then tells which name was meant.

use crate::Destination;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The start of 198.18.0.0/15, which is reserved for benchmarks.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: usize = 100_000;
const LIFETIME_SECONDS: u32 = 3600;
/// A program that sends more at once must not keep its job from its other work.
const MAX_AT_ONCE: usize = 64;

#[derive(Default)]
struct Table {
    /// In the order of their addresses.
    names: Vec<String>,
    addresses: HashMap<String, Ipv4Addr>,
}

#[derive(Default)]
pub struct Names(Mutex<Table>);

impl Names {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if there can be no such name.
    fn address_of(&self, name: &str) -> Option<Ipv4Addr> {
        let name = Destination::new(name, 0).filter(|it| it.address().is_none())?.host;
        let own = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let top_level = name.rsplit('.').next()?;
        if top_level == "localhost" || name == own {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let mut table = self.table();
        if !table.addresses.contains_key(&name)
            && table.names.len() < MAX_NAMES
            && !["invalid", "arpa"].contains(&top_level)
        {
            let address = Ipv4Addr::from_bits(FIRST + table.names.len() as u32);
            table.addresses.insert(name.clone(), address);
            table.names.push(name.clone());
        }
        table.addresses.get(&name).copied()
    }

    /// What a program means by the address that it has dialled.
    pub fn destination(&self, address: SocketAddr) -> Destination {
        let name = match address.ip() {
            ip if ip.is_unspecified()
                || ip == Ipv4Addr::LOCALHOST
                || (ip.is_ipv6() && ip.is_loopback()) =>
            {
                Some("localhost".into())
            }
            IpAddr::V4(ip) => {
                self.table().names.get(ip.to_bits().wrapping_sub(FIRST) as usize).cloned()
            }
            IpAddr::V6(_) => None,
        };
        name.map_or_else(|| address.into(), |host| Destination { host, port: address.port() })
    }

    /// Answers the queries that are waiting. `report` is told of those that cannot be answered from here.
    pub fn answer(&self, socket: &UdpSocket, report: impl Fn(&str)) {
        let mut buffer = [0; 1500];
        for _ in 0..MAX_AT_ONCE {
            let Ok((length, client)) = socket.recv_from(&mut buffer) else { return };
            if let Some(reply) = self.reply(&buffer[..length], &report) {
                let _ = socket.send_to(&reply, client);
            }
        }
    }

    fn reply(&self, query: &[u8], report: &impl Fn(&str)) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        let name = question.qname.to_string();
        match (question.qtype, self.address_of(&name)) {
            (_, None) => *reply.rcode_mut() = RCODE::NameError,
            (QTYPE::TYPE(TYPE::A), Some(address)) => {
                let record = RData::A(address.into());
                reply.answers.push(ResourceRecord::new(
                    question.qname.clone(),
                    CLASS::IN,
                    LIFETIME_SECONDS,
                    record,
                ));
            }
            (QTYPE::TYPE(kind @ (TYPE::SRV | TYPE::TXT | TYPE::MX | TYPE::NS)), _) => {
                report(&format!(
                    "the {kind:?} record of {name} was not looked up, since the sandbox resolves only addresses; name the \
                     server itself, or ask for `byleave exec --host -- …`"
                ));
                *reply.rcode_mut() = RCODE::Refused;
            }
            _ => {}
        }
        reply.build_bytes_vec().ok()
    }
}
