//! Ids, tickets and tokens.

use byleave_core::{Context, Result};

/// Random characters that are easy to type and hard to misread, five bits to each.
pub fn random_id(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).doing("get random bytes")?;
    Ok(bytes
        .iter()
        .map(|byte| char::from(b"0123456789abcdefghjkmnpqrstvwxyz"[usize::from(byte % 32)]))
        .collect())
}

/// A new secret for a token. By its prefix it is known, and redacted, wherever it turns up.
pub fn token_secret() -> Result<String> {
    Ok(format!("byl_{}", random_id(40)?))
}
