//! An organisation's policy as a server hands it out. The key that signs it stays with an admin, so neither the server
//! nor anything between it and a machine can change it.

use crate::organisation::Organisation;
use crate::{Code, Failure, Result, Timestamp};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

/// The text holds the version and the expiry, so the signature covers those too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedPolicy {
    pub text: String,
    /// The public Ed25519 key, in hexadecimal.
    pub key: String,
    /// Of `byleave policy 1`, a line feed and the text, in hexadecimal.
    pub signature: String,
}

/// A server's record of one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishedPolicy {
    pub version: u64,
    pub signed: SignedPolicy,
    pub about: Organisation,
    pub published_by: String,
    pub published_at: Timestamp,
}

fn message(text: &str) -> Vec<u8> {
    format!("byleave policy 1\n{text}").into_bytes()
}

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// `der` is PKCS #8, as `openssl genpkey -algorithm ed25519` makes it.
    pub fn from_pkcs8(der: &[u8]) -> Result<Self> {
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(der)
            .map(Self)
            .map_err(|_| Failure::new("it is not an Ed25519 key"))
    }

    pub fn public(&self) -> String {
        hex::encode(self.0.public_key())
    }

    pub fn sign(&self, text: String) -> SignedPolicy {
        let signature = hex::encode(self.0.sign(&message(&text)));
        SignedPolicy { text, key: self.public(), signature }
    }
}

impl SignedPolicy {
    /// Fails unless this key has signed it.
    pub fn verify(&self, key: &str) -> Result<()> {
        let refuse = |why: String| Err(Failure::refusal(why).code(Code::Invalid));
        if !self.key.eq_ignore_ascii_case(key) {
            return refuse(format!("it is signed with the key {}, and not with {key}", self.key));
        }
        match (hex::decode(key), hex::decode(&self.signature)) {
            (Ok(key), Ok(signature))
                if UnparsedPublicKey::new(&ED25519, &key)
                    .verify(&message(&self.text), &signature)
                    .is_ok() =>
            {
                Ok(())
            }
            _ => refuse("its signature does not match its text".into()),
        }
    }
}
