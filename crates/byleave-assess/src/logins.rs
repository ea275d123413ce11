//! Takes the logins out of a tool's settings, so that a command can be shown the rest.
//!
//! It goes by lines for INI, TOML, YAML and properties, and by elements for Maven's XML.

use byleave_core::credential::Credential;
use regex_lite::{Captures, Regex};
use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::LazyLock;

#[expect(clippy::expect_used, reason = "each pattern is a literal that a test uses")]
fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// The scheme, the user, any password, and the host.
static IN_URL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?i)([a-z][a-z0-9+.-]*://)([^/\s"'<>:]*)(:[^/\s"<>]*)?@([^/\s"'<>@]*)"#)
});
/// pip takes a proxy's address without a scheme. All before the login.
static IN_PROXY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?i)(proxy\s*[=:]\s*["']?)[^/\s:$]*:[^/\s]*@"#));
/// The ends of the names of the settings whose values are logins.
const LOGIN_NAMES: &[&str] = &[
    "token",
    "password",
    "passwd",
    "passphrase",
    "pass",
    "pwd",
    "secret",
    "_auth",
    "authident",
    "_key",
    ".key",
    "-key",
    "apikey",
    "secretkey",
    "accesskey",
    "extraheader",
];

fn any_login_name() -> String {
    format!("(?:{})", LOGIN_NAMES.join("|").replace('.', r"\."))
}

/// A setting on a line of its own, perhaps in a comment: all before the value, and the value.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let name = any_login_name();
    pattern(&format!(
        r#"(?i)^([\s#;]*(?:export\s+|(?:set|def|ext\.)\s*)?(?:[^\s=]*{name}|key)["']?\s*[=:\s]\s*)(\S.*)"#
    ))
});
/// A setting among others, as in a TOML table that is written on one line.
static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
    let name = any_login_name();
    pattern(&format!(r#"(?i)({name}["']?\s*[=:]\s*)("[^"]*"|'[^']*')"#))
});
/// Most files have none of these, and then no pattern has to be compiled.
const SIGNS: &[&str] =
    &["token", "pass", "pwd", "secret", "auth", "key", "extraheader", "<value", "<master", "@"];

fn may_hold_login(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    SIGNS.iter().any(|sign| lower.contains(sign))
}

/// Whether a value only names the variable that holds it.
fn is_reference(value: &str) -> bool {
    let value = value.trim_start_matches([' ', '"', '\'', ':']);
    value.starts_with("${") || value.starts_with("System.getenv")
}

/// The stand-in for a host that is spelled as in a URL.
fn stand_in_for(authority: &str, credentials: &[Credential]) -> Option<String> {
    let byleave_proxy::Destination { host, port } = byleave_proxy::Destination::parse(authority)?;
    credentials.iter().find(|credential| credential.is_for(&host, port)).map(Credential::stand_in)
}

/// Where a credential is for a URL's host, its stand-in takes the login's place.
pub fn redact_urls<'t>(text: &'t str, credentials: &[Credential]) -> Cow<'t, str> {
    if !text.contains('@') || !text.contains("://") {
        return text.into();
    }
    IN_URL.replace_all(text, |found: &Captures<'_>| {
        let (scheme, user, password, host) = (&found[1], &found[2], found.get(3), &found[4]);
        let is_only_a_user = password.is_none() && !scheme.to_ascii_lowercase().contains("http");
        if is_only_a_user || is_reference(password.map_or(user, |it| it.as_str())) {
            return found[0].to_owned();
        }
        match stand_in_for(host, credentials) {
            Some(stand_in) if password.is_some() => format!("{scheme}{user}:{stand_in}@{host}"),
            Some(stand_in) => format!("{scheme}{stand_in}@{host}"),
            None => format!("{scheme}{host}"),
        }
    })
}

/// `None` if the line has to go.
fn redact_line(line: &str, credentials: &[Credential]) -> Option<String> {
    if !may_hold_login(line) {
        return Some(line.to_owned());
    }
    if let Some(found) = SETTING.captures(line).filter(|found| !is_reference(&found[2])) {
        // npm names the registry in the setting: `//registry.example.com/:_authToken`.
        let registry = line
            .strip_prefix("//")
            .filter(|_| found[1].contains(":_authToken"))?
            .split('/')
            .next()?;
        return Some(format!("{}{}\n", &found[1], stand_in_for(registry, credentials)?));
    }
    let emptied = QUOTED.replace_all(line, |found: &Captures<'_>| {
        if is_reference(&found[2]) { found[0].to_owned() } else { format!("{}\"\"", &found[1]) }
    });
    Some(IN_PROXY.replace(&redact_urls(&emptied, credentials), "$1").into_owned())
}

/// A file of any kind can start with the `<<<<<<<` of a conflict.
fn is_xml(text: &str) -> bool {
    let first_tag = text.trim_start().strip_prefix('<');
    first_tag
        .is_some_and(|tag| tag.starts_with(|c: char| c.is_ascii_alphabetic() || "?!".contains(c)))
}

/// As in an attribute, a comment or a program's argument.
fn assigns_login(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    let mut names = line.match_indices(['=', ':']).map(|(at, _)| line[..at].trim_end());
    names.any(|name| LOGIN_NAMES.iter().any(|end| name.ends_with(end)))
}

/// Nearly every machine with Maven has such a file, and each command waits for this. So it uses no pattern.
fn redact_xml(text: &str, credentials: &[Credential]) -> String {
    let (mut shown, mut rest) = (String::new(), text);
    while let Some(end_of_tag) = rest.find('>') {
        let (before, after) = rest.split_at(end_of_tag + 1);
        shown += &redact_urls(before, credentials);
        rest = after;
        let name = before
            .rsplit('<')
            .next()
            .unwrap_or_default()
            .trim_end_matches('>')
            .to_ascii_lowercase();
        // Maven keeps a token for a header in a `value`.
        let is_login = ["value", "master"].contains(&name.as_str())
            || (!name.contains(['/', ' ']) && LOGIN_NAMES.iter().any(|end| name.ends_with(end)));
        if is_login && !is_reference(after) {
            rest = &after[after.find("</").unwrap_or(after.len())..];
        }
    }
    shown + rest
}

pub fn redact(text: &str, credentials: &[Credential]) -> String {
    if !may_hold_login(text) {
        return text.to_owned();
    }
    let text = text.trim_start_matches('\u{feff}');
    if is_xml(text) {
        let by_line = |line: &str| {
            if assigns_login(line) { redact_line(line, credentials) } else { Some(line.to_owned()) }
        };
        return redact_xml(text, credentials).split_inclusive('\n').filter_map(by_line).collect();
    }
    // npm also takes a carriage return alone for the end of a line.
    text.split_inclusive(['\n', '\r']).filter_map(|line| redact_line(line, credentials)).collect()
}

/// Whether a setting of git's can hold a login. Only the last part of its name counts.
pub fn is_git_login(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_script = name == "helper" && (value.contains('=') || value.contains('!'));
    is_script
        || ["token", "password", "pass", "secret", "apikey", "extraheader"]
            .iter()
            .any(|end| name.ends_with(end))
}

/// Each line stays a line, with nothing in place of its login.
fn redact_git_line(line: &str) -> Cow<'_, str> {
    let name_of = |start: &'_ str| {
        start.rsplit([']', ' ', '\t', '#', ';']).find(|it| !it.is_empty()).map(str::to_owned)
    };
    match line.split_once('=') {
        Some((start, value)) if name_of(start).is_some_and(|name| is_git_login(&name, value)) => {
            format!("{start}=\n").into()
        }
        _ => redact_urls(line, &[]),
    }
}

/// For a repository's own configuration, which git has to be able to change.
pub fn redact_git_config(text: &str) -> String {
    text.split_inclusive('\n').map(redact_git_line).collect()
}

/// Each line with the header of its section.
fn with_sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut section = "";
    text.split_inclusive('\n').map(move |line| {
        if line.trim_start().starts_with('[') {
            section = line;
        }
        (section, line)
    })
}

/// Puts the logins of `real` back into a changed copy of its redacted form. An address gets its login wherever it has
/// moved. Any other setting gets it only in the section where it was, so that none can be sent elsewhere.
pub fn restore_git_config(changed: &str, real: &str) -> String {
    let mut addresses = HashMap::new();
    let mut settings: HashMap<_, VecDeque<&str>> = HashMap::new();
    for (section, line) in with_sections(real) {
        let shown = redact_git_line(line).into_owned();
        if shown != line && shown == redact_urls(line, &[]) {
            addresses.insert(shown.clone(), line);
        }
        settings.entry((redact_git_line(section).into_owned(), shown)).or_default().push_back(line);
    }
    let restore = |(section, line): (&str, &str)| {
        let in_place =
            settings.get_mut(&(section.to_owned(), line.to_owned())).and_then(VecDeque::pop_front);
        in_place.or(addresses.get(line).copied()).unwrap_or(line).to_owned()
    };
    with_sections(changed).map(restore).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_loses_its_login_and_keeps_its_mirror() {
        let settings = [
            "registry=https://mirror.test/\r\n//mirror.test/:_authToken=hunter2\r\n",
            "registry=https://mirror.test/\r//mirror.test/:_authToken=hunter2\r",
            "\u{feff}_auth = hunter2\nregistry=https://mirror.test/",
            "; //old.test/:_password=hunter2\nregistry=https://mirror.test/",
            "npmRegistryServer: https://mirror.test\nnpmScopes:\n  a:\n    npmAuthToken: 'hunter2'\n",
            "[global]\nindex-url = https://me:hunter2@mirror.test/simple\n",
            "index-url = \"https://hunter2@mirror.test/simple\"",
            "index-url = https://me@corp.test:hunter2@x@mirror.test/simple",
            "[install]\nregistry = { url = \"https://mirror.test\", token = \"hunter2\" }\n",
            "<server><password>\n hunter2\n</password></server><url>https://mirror.test</url>",
            "<?xml?><url>https://me:hunter2@mirror.test</url><value><![CDATA[a>hunter2]]></value>",
            "<<<<<<< HEAD\n//mirror.test/:_authToken=hunter2\nregistry=https://mirror.test/",
            "<a token='hunter2'/>\n<argLine>-Ddb.password=hunter2</argLine>\n<url>https://mirror.test</url>",
            "systemProp.https.proxyPassword=hunter2\ngpr.key=hunter2\nurl=https://mirror.test",
            "maven { url 'https://mirror.test'\n  credentials {\n    password 'hunter2'\n  }\n}",
            "proxy = me:hunter2@proxy.test:8080\nindex-url = https://mirror.test",
            "GOPROXY=https://me:hunter2@mirror.test,direct",
        ];
        for text in settings {
            let redacted = redact(text, &[]);
            assert!(
                !redacted.contains("hunter2") && redacted.contains("https://mirror.test"),
                "{redacted}"
            );
        }
    }

    #[test]
    fn what_is_no_login_stays() {
        let text = "//a.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\nx=ssh://git@a.test/r\n@scope:registry=https://a.test/@b\n";
        assert_eq!(redact(text, &[]), text);
    }

    #[test]
    fn a_credential_for_the_host_takes_the_logins_place() {
        let credentials = [Credential {
            env: "T".into(),
            hosts: vec![("a.test".into(), 443)],
            command: Vec::new(),
        }];
        assert_eq!(
            redact(
                "//a.test/:_authToken=x\n//b.test/:_authToken=y\nurl=https://me:z@a.test/\n",
                &credentials
            ),
            "//a.test/:_authToken=byleave-stand-in-for-T\nurl=https://me:byleave-stand-in-for-T@a.test/\n"
        );
    }

    #[test]
    fn a_login_of_gits_returns_only_to_its_own_place() {
        let real = "[remote \"a\"]\n\turl = https://u:hunter2@a.test/r\n[http \"https://a.test\"]\n\textraHeader = X: hunter2\n";
        let shown = redact_git_config(real);
        assert!(!shown.contains("hunter2"), "{shown}");
        let added = "[http \"https://b.test\"]\n\textraHeader =\n";
        assert_eq!(restore_git_config(&format!("{added}{shown}"), real), format!("{added}{real}"));
        let rename = |text: &str| text.replace("remote \"a\"", "remote \"b\"");
        assert_eq!(restore_git_config(&rename(&shown), real), rename(real));
    }
}
