//! The certificates that byleave trusts, and those that it issues for a credential's hosts.

use crate::Destination;
use byleave_host::file::read_text;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use std::io::{self, Error};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Where the distributions keep the authorities that they trust.
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_FILE: u64 = 8 << 20;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[expect(
    deprecated,
    reason = "the other provider needs a large C library; this one lacks post-quantum key exchange"
)]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates_in(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(read_text(file, MAX_FILE)?.as_bytes()).flatten().collect())
}

/// The system's authorities, and the user's own.
#[derive(Clone, Default)]
pub struct Trust {
    pub users_files: Vec<PathBuf>,
    /// The user has turned the check off, as with git's `http.sslVerify`.
    pub accepts_any: bool,
}

/// The files with which the user proves who they are.
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Trust {
    fn certificates(&self) -> Vec<CertificateDer<'static>> {
        let system = SYSTEM_BUNDLES.iter().map(Path::new).find(|file| file.exists());
        let users =
            self.users_files.iter().map(PathBuf::as_path).filter(|file| Some(*file) != system);
        system
            .into_iter()
            .chain(users)
            .flat_map(|file| certificates_in(file).unwrap_or_default())
            .collect()
    }

    /// What a sandbox's programs are to trust, as PEM.
    pub fn bundle_with(&self, authority: &Authority) -> String {
        let certificates = self.certificates();
        let all = [authority.0.der()].into_iter().chain(&certificates);
        let blocks = Vec::from_iter(all.map(|it| pem::Pem::new("CERTIFICATE", it.to_vec())));
        pem::encode_many_config(
            &blocks,
            pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
        )
    }

    pub fn client_config(&self, identity: Option<&Identity>) -> io::Result<Arc<ClientConfig>> {
        let (trusted, mut roots) = (self.certificates(), RootCertStore::empty());
        roots.add_parsable_certificates(trusted.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
            .build()
            .map_err(Error::other)?;
        let verifier = Verifier { usual, trusted, accepts_any: self.accepts_any };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::other)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some(Identity { certificate, key }) = identity else {
            return Ok(builder.with_no_client_auth().into());
        };
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| Error::other(format!("cannot read {}: {error}", key.display())))?;
        Ok(builder
            .with_client_auth_cert(certificates_in(certificate)?, key)
            .map_err(Error::other)?
            .into())
    }
}

/// As OpenSSL does, it also accepts a server whose own certificate is among the trusted ones. That is how a self-signed
/// one is used.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    accepts_any: bool,
}

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if self.accepts_any {
            return Ok(ServerCertVerified::assertion());
        }
        match self.usual.verify_server_cert(own, issuers, name, ocsp, now) {
            // The dates are checked before this objection, that an authority's certificate is used by a server.
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.trusted.contains(own) =>
            {
                verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// One session's. Its key is never written anywhere, and only that session's sandboxes trust it.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn parameters(
    name: &str,
    hosts: Vec<String>,
    days: u32,
) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = (SystemTime::now() - DAY).into();
    parameters.not_after = (SystemTime::now() + DAY * days).into();
    // Python 3.13 insists on it.
    parameters.use_authority_key_identifier_extension = true;
    Ok(parameters)
}

impl Authority {
    pub fn new() -> io::Result<Self> {
        let create = || {
            let mut parameters = parameters("byleave session", Vec::new(), 365)?;
            parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
            CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)
        };
        create().map(Self).map_err(Error::other)
    }

    pub(crate) fn server_config(&self, destination: &Destination) -> io::Result<Arc<ServerConfig>> {
        let issue = || -> Result<_, rcgen::Error> {
            let (host, key) = (destination.bare_host(), KeyPair::generate()?);
            let mut parameters = parameters("byleave", vec![host.to_owned()], 1)?;
            parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            Ok((
                parameters.signed_by(&key, &self.0)?.der().clone(),
                PrivatePkcs8KeyDer::from(key.serialize_der()),
            ))
        };
        let (certificate, key) = issue().map_err(Error::other)?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::other)?;
        let mut config = builder
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key.into())
            .map_err(Error::other)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(config.into())
    }
}
