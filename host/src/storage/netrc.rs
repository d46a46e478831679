//! A web server's login, from `.netrc`.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

use super::settings::settings_file;

/// The header for this host's entry, if it has one. A `default` entry is sent to nobody.
pub(super) fn login(host: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Some(pair) = login_and_password(&settings_file("NETRC", ".netrc"), host) {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(pair));
        let mut value = HeaderValue::from_str(&basic).expect("Base64 is printable");
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    headers
}

/// With a colon between them.
fn login_and_password(text: &str, host: &str) -> Option<String> {
    let mut words = Words(text);
    let mut inside = false;
    let mut login = String::new();
    let mut password = None;
    while let Some(word) = words.next() {
        match word.as_str() {
            "machine" | "default" if password.is_some() => break,
            "machine" => {
                inside = words.next().is_some_and(|name| name.eq_ignore_ascii_case(host));
                login.clear();
            }
            "default" => inside = false,
            "login" | "user" => login = words.next().unwrap_or_default(),
            "password" => password = words.next().filter(|_| inside),
            "account" => drop(words.next()),
            "macdef" => words.skip_macro(),
            comment if comment.starts_with('#') => words.skip_line(),
            _ => {}
        }
    }
    Some(format!("{login}:{}", password?))
}

/// The text that is still to be read.
struct Words<'a>(&'a str);

impl Words<'_> {
    fn skip_line(&mut self) {
        self.0 = self.0.split_once('\n').map_or("", |(_, rest)| rest);
    }

    /// A macro ends at an empty line.
    fn skip_macro(&mut self) {
        self.skip_line();
        while self.0.lines().next().is_some_and(|line| !line.trim().is_empty()) {
            self.skip_line();
        }
    }
}

impl Iterator for Words<'_> {
    type Item = String;

    /// Between double quotes a word may hold spaces, and a backslash takes the next letter as it is.
    fn next(&mut self) -> Option<String> {
        let text = self.0.trim_start();
        let Some(quoted) = text.strip_prefix('"') else {
            let (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
            self.0 = rest;
            return (!word.is_empty()).then(|| word.to_owned());
        };
        let mut letters = quoted.chars();
        let mut word = String::new();
        while let Some(letter) = letters.next().filter(|&letter| letter != '"') {
            word.extend(if letter == '\\' { letters.next() } else { Some(letter) });
        }
        self.0 = letters.as_str();
        Some(word)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_macros_are_passed_over_and_quotes_are_no_part_of_a_value() {
        let text = "macdef up\nmachine lab password no\n\n# machine lab password old\n\
                    machine LAB login \"a b\" # login c\n password \"#\\\" x\"\ndefault login d password e";
        assert_eq!(login_and_password(text, "lab").unwrap(), "a b:#\" x");
        assert_eq!(login_and_password(text, "other"), None);
    }
}
