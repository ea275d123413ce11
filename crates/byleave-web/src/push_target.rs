//! A webhook or an ntfy topic that is told of new requests.

use url::Url;

const TEXT: &str = "A request is waiting";

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum PushTarget {
    Ntfy(Url),
    Webhook(Url),
}

impl std::str::FromStr for PushTarget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, url): (fn(Url) -> Self, _) =
            text.strip_prefix("ntfy:").map_or((Self::Webhook, text), |url| (Self::Ntfy, url));
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(kind)
            .ok_or("a push goes to a webhook's https:// URL, or to ntfy:https://SERVER/TOPIC")
    }
}

impl PushTarget {
    pub(crate) fn send(&self, agent: &ureq::Agent, link: &str) {
        let (Self::Ntfy(url) | Self::Webhook(url)) = self;
        let post = agent.post(url.as_str());
        let text = format!("{TEXT}: {link}");
        let sent = match self {
            Self::Ntfy(_) => post.header("Title", "byleave").header("Click", link).send(text),
            Self::Webhook(_) => post.send_json(serde_json::json!({ "text": text, "url": link })),
        };
        if let Err(error) = sent {
            // The rest of the URL is its secret.
            tracing::warn!(
                host = url.host_str(),
                cause = error.to_string().replace(url.path(), "/…"),
                "a push failed"
            );
        }
    }
}
