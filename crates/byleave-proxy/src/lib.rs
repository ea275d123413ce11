//! The routes out of a sandbox: names, connections and credentials. It looks inside TLS only for a credential's hosts.
#![forbid(unsafe_code)]

mod address;
mod api_calls;
mod credentials;
mod forward;
pub mod http;
mod names;
mod reach;
mod socks;
mod socks_server;
pub mod tls;
mod tunnel;
mod upstream;

pub use address::Destination;
pub use api_calls::ApiCall;
pub use credentials::Credentials;
pub use names::Names;
pub use reach::admit;
pub use tunnel::join;

use byleave_core::credential::Credential;
use std::ffi::OsString;
use std::io;
use std::net::TcpStream;
use std::sync::Weak;
use std::time::Duration;

/// For a server to accept a connection, and for a client to say what it wants.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Decides which connections may be made. An error is the reason, for the model.
pub trait ConnectPolicy: Send + Sync {
    /// May wait for a person.
    fn admit(&self, destination: &Destination) -> Result<(), String>;

    /// Whether an address that is not public has been approved itself. Never asks.
    fn has_approved(&self, address: &Destination) -> bool;

    /// For such an address, to which a name that was admitted has turned out to lead. May wait for a person.
    fn admit_address(&self, address: &Destination, name: &Destination) -> Result<(), String>;

    /// For a call with a credential that may change something. May wait for a person.
    fn admit_call(&self, call: &ApiCall<'_>) -> Result<(), String>;

    fn credentials(&self) -> Option<&Credentials>;

    fn value_of(&self, credential: &Credential) -> Result<String, String>;

    /// Gets each connection that is made, for as long as it is in use, so that it can be cut.
    fn note_connection(&self, server: Weak<TcpStream>);

    /// Programs often say no more than "403", so the reason is told here too.
    fn report(&self, refusal: &str);
}

/// Which programs are sent to the proxy's port.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ProxyUse {
    /// Only those that are pointed at `$SOCKS_PROXY`. The others dial as on the host, since many behave differently
    /// behind a proxy.
    OnRequest,
    /// All that follow the usual variables.
    Always,
}

impl ProxyUse {
    /// For a sandbox whose programs can dial. If the user has a proxy, their programs are used to one.
    pub fn of_caller() -> Self {
        if upstream::has_users_proxy() { Self::Always } else { Self::OnRequest }
    }

    pub fn variables(self, port: u16) -> Vec<(OsString, OsString)> {
        let (http, socks) =
            (format!("http://127.0.0.1:{port}"), format!("socks5h://127.0.0.1:{port}"));
        let mut named = vec![("socks_proxy", socks.as_str())];
        if self == Self::Always {
            named.extend(
                ["http_proxy", "https_proxy", "all_proxy"].map(|name| (name, http.as_str())),
            );
            named.extend([
                ("no_proxy", "localhost,127.0.0.1,::1,0.0.0.0"),
                ("node_use_env_proxy", "1"),
            ]);
        }
        let both_cases = |(name, value): (&str, &str)| {
            [(name.into(), value.into()), (name.to_uppercase().into(), value.into())]
        };
        named.into_iter().flat_map(both_cases).collect()
    }
}

/// Serves one connection to the proxy's port, which speaks HTTP, CONNECT and SOCKS5, to its end.
pub fn serve(client: TcpStream, policy: &dyn ConnectPolicy) -> io::Result<()> {
    byleave_host::os::socket::skip_pacing_on_loopback(&client);
    client.set_read_timeout(Some(TIMEOUT))?;
    let mut first = [0];
    client.peek(&mut first)?;
    if first == [socks::VERSION] {
        socks_server::serve(client, policy)
    } else {
        forward::serve_as_proxy(client, policy)
    }
}

/// Serves a program that has dialled a destination itself. `accept` is called once that is reached.
pub fn serve_dialled(
    destination: &Destination,
    accept: impl FnOnce() -> io::Result<TcpStream>,
    policy: &dyn ConnectPolicy,
) -> io::Result<()> {
    // Its own settings name the user's proxy. Through that it could reach any host, so this one takes its place.
    if upstream::is_users_proxy(destination) {
        return serve(accept()?, policy);
    }
    match reach::dial(destination, policy) {
        Ok(server) => forward::carry(accept()?, server, policy),
        // The policy has been told why.
        Err(_) => Ok(()),
    }
}
