//! Lays a call's JSON body out for a person to read.

/// Only the space between tokens changes. Parsing it into values would lose a key that stands twice.
pub fn indented(text: &str) -> String {
    if serde_json::from_str::<&serde_json::value::RawValue>(text).is_err() {
        return text.to_owned();
    }
    /// Deeper levels get no further, so that the result stays in proportion to the text.
    const MAX_INDENT: usize = 10;
    let new_line = |depth: usize| format!("\n{}", "  ".repeat(depth.min(MAX_INDENT)));
    let (mut shown, mut depth) = (String::new(), 0);
    let (mut is_in_string, mut is_escaped) = (false, false);
    for character in text.chars() {
        match character {
            _ if is_in_string => {
                is_in_string = is_escaped || character != '"';
                is_escaped = !is_escaped && character == '\\';
                shown.push(character);
            }
            '{' | '[' => {
                depth += 1;
                shown += &format!("{character}{}", new_line(depth));
            }
            '}' | ']' => {
                depth -= 1;
                shown.truncate(shown.trim_end().len());
                if !shown.ends_with(['{', '[']) {
                    shown += &new_line(depth);
                }
                shown.push(character);
            }
            ',' => shown += &format!(",{}", new_line(depth)),
            ':' => shown += ": ",
            _ if character.is_whitespace() => {}
            _ => {
                is_in_string = character == '"';
                shown.push(character);
            }
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_stays_as_it_was_sent() {
        let laid_out = "{\n  \"a\": \"x, \\\"{\\\\\",\n  \"a\": [],\n  \"b\": [\n    1e400\n  ]\n}";
        assert_eq!(indented(r#"{"a":"x, \"{\\", "a":[],"b":[1e400]}"#), laid_out);
        assert_eq!(indented("a = {b, c"), "a = {b, c");
    }
}
