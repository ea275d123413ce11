//! The logins in `~/.netrc`, which git uses before it asks a credential helper.

use byleave_host::home;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// The `default` entry is not used, since a command chooses the host.
fn find(text: &str, host: &str, user: Option<&str>) -> Option<Login> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).map(|word| word.trim_matches('"'));
    let mut entries: Vec<(&str, Login)> = Vec::new();
    while let Some(word) = words.next() {
        match (word.trim_start_matches('\u{feff}'), entries.last_mut()) {
            ("machine", _) => entries.push((words.next()?, Login::default())),
            ("default", _) => break,
            ("login", Some((_, login))) => login.user = words.next()?.into(),
            ("password", Some((_, login))) => login.password = words.next()?.into(),
            _ => {}
        }
    }
    let for_host = entries.into_iter().filter(|(machine, _)| machine.eq_ignore_ascii_case(host));
    for_host
        .map(|(_, login)| login)
        .find(|login| !login.password.is_empty() && user.is_none_or(|user| user == login.user))
}

pub fn login_for(host: &str, user: Option<&str>) -> Option<Login> {
    let content = std::fs::read(home::user_home().ok()?.join(".netrc")).ok()?;
    find(&String::from_utf8_lossy(&content), host, user)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hosts_own_entry_is_used() {
        let text = "# machine b.test login old password old\r\nmachine A.test login me password one\r\n\
            machine a.test\r\n  login work\r\n  password \"two\"\r\ndefault login any password three\r\n";
        let password = |host, user| find(text, host, user).map(|login| login.password);
        assert_eq!(password("a.test", None).as_deref(), Some("one"));
        assert_eq!(password("a.test", Some("work")).as_deref(), Some("two"));
        assert_eq!(password("b.test", None), None);
    }
}
