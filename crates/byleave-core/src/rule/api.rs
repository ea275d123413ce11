//! A pattern for calls with a credential, such as `POST api.example.com/issues/*`.

use super::wildcard_match;

#[derive(Clone, Debug)]
pub struct ApiPattern {
    method: String,
    /// With the port, unless that is 443.
    host: String,
    /// With its first slash.
    path: String,
    query: String,
}

pub struct Call<'a> {
    pub method: &'a str,
    pub domain: &'a str,
    pub port: u16,
    /// With the query.
    pub path: &'a str,
}

fn split_query(path: &str) -> (&str, &str) {
    path.split_once('?').unwrap_or((path, ""))
}

impl ApiPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let problem = "is not a method, a host and a path; write `POST api.example.com/issues/*`";
        let (method, address) = text.split_once(' ').ok_or(problem)?;
        let address = address.trim();
        let (host, path) = address.split_at(address.find('/').ok_or(problem)?);
        if host.ends_with(':') {
            return Err(problem.into());
        }
        let (path, query) = split_query(path);
        Ok(Self {
            method: method.to_ascii_uppercase(),
            host: host.to_ascii_lowercase().trim_end_matches(":443").into(),
            path: path.into(),
            query: query.into(),
        })
    }

    fn matches_host(&self, Call { domain, port, .. }: &Call<'_>) -> bool {
        let host = if *port == 443 { (*domain).to_owned() } else { format!("{domain}:{port}") };
        wildcard_match(&self.host, &host)
    }

    /// A `*` stays within one part of the path, except as the whole of the last one. A query has to be in the pattern,
    /// since it can change what a call does.
    pub fn matches(&self, call: &Call<'_>) -> bool {
        let (path, query) = split_query(call.path);
        // The server would resolve these, and end up somewhere that the pattern does not name.
        let climbs = ["..", "%2e", "%2E"].iter().any(|step| path.contains(step));
        let wanted = Vec::from_iter(self.path.split('/'));
        let most_parts = if self.path.ends_with("/*") { wanted.len() } else { usize::MAX };
        let parts = Vec::from_iter(path.splitn(most_parts, '/'));
        !climbs
            && wildcard_match(&self.method, call.method)
            && self.matches_host(call)
            && parts.len() == wanted.len()
            && wanted.iter().zip(parts).all(|(wanted, part)| wildcard_match(wanted, part))
            && wildcard_match(&self.query, query)
            && !query.contains("_method")
    }

    /// For a rule that restricts: in any letter case, with any query, and with a `*` that covers slashes.
    pub fn matches_loosely(&self, call: &Call<'_>) -> bool {
        let lower_case = call.path.to_lowercase();
        let (path, query) = split_query(&lower_case);
        let wanted = self.path.to_lowercase();
        // An override is written after the method, in brackets.
        let mut methods = call.method.split(|c: char| !c.is_ascii_alphabetic());
        methods.any(|method| wildcard_match(&self.method, &method.to_ascii_uppercase()))
            && self.matches_host(call)
            && [path, path.trim_end_matches('/')].iter().any(|path| wildcard_match(&wanted, path))
            && (self.query.is_empty() || wildcard_match(&self.query.to_lowercase(), query))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it matches strictly, and whether loosely.
    fn judge(pattern: &str, method: &str, path: &str) -> (bool, bool) {
        let pattern = ApiPattern::new(pattern).unwrap();
        let call = Call { method, domain: "a.test", port: 443, path };
        (pattern.matches(&call), pattern.matches_loosely(&call))
    }

    #[test]
    fn an_allow_rule_covers_no_other_endpoint() {
        let comments = "post A.test:443/issues/*/comments";
        assert_eq!(judge(comments, "POST", "/issues/1/comments"), (true, true));
        assert_eq!(judge(comments, "POST", "/issues/1/labels?x=/comments"), (false, false));
        assert_eq!(judge(comments, "POST", "/issues/1/labels/comments"), (false, true));
        assert_eq!(judge(comments, "POST", "/issues/1/comments?sudo=root"), (false, true));
        assert_eq!(judge(comments, "POST", "/issues/../comments"), (false, true));
        assert_eq!(judge(comments, "POST", "/Issues/1/comments/"), (false, true));
        assert_eq!(judge("POST a.test/issues/*", "POST", "/issues/1/labels"), (true, true));
        assert_eq!(judge("POST *.test/issues", "POST", "/b.test/issues"), (false, false));
    }

    #[test]
    fn a_query_or_an_override_cannot_change_what_a_rule_means() {
        assert_eq!(judge("POST a.test/assets?name=*", "POST", "/assets?name=a"), (true, true));
        assert_eq!(judge("POST a.test/assets?*", "POST", "/assets?_method=DELETE"), (false, true));
        let overridden = "POST(x-http-method-override: delete)";
        assert_eq!(judge("POST a.test/*", overridden, "/a"), (false, true));
        assert_eq!(judge("DELETE a.test/*", overridden, "/a"), (false, true));
    }
}
