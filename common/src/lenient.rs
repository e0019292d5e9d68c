//! JSON as Gson's lenient reader takes it, which ElasticJob's documented calls rely on: bare words,
//! single quotes, `=` or `=>` for a colon, `;` for a comma, and comments.

use serde_json::{Map, Number, Value};

const MAX_DEPTH: usize = 64;

pub fn parse_lenient(text: &str) -> Result<Value, String> {
    let mut parser = Parser { rest: text };
    let value = parser.value(0).and_then(|value| match parser.peek() {
        None => Ok(value),
        Some(_) => Err("there is more text after the value"),
    });
    value.map_err(|problem| {
        let read = &text[..text.len() - parser.rest.len()];
        let column = read.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        format!("{problem} at line {} column {column}", read.split('\n').count())
    })
}

struct Parser<'a> {
    rest: &'a str,
}

type Parsed<T> = Result<T, &'static str>;

impl<'a> Parser<'a> {
    fn value(&mut self, depth: usize) -> Parsed<Value> {
        if depth > MAX_DEPTH {
            return Err("it is nested deeper than the limit of 64");
        }
        if self.eat("{") {
            let mut object = Map::new();
            self.items("}", |parser| {
                let name = parser.quoted().unwrap_or_else(|| parser.word().map(str::to_owned))?;
                if !(parser.eat(":") || parser.eat("=>") || parser.eat("=")) {
                    return Err("expected ':'");
                }
                object.insert(name, parser.value(depth + 1)?);
                Ok(())
            })?;
            return Ok(object.into());
        }
        if self.eat("[") {
            let mut array = Vec::new();
            self.items("]", |parser| parser.value(depth + 1).map(|item| array.push(item)))?;
            return Ok(array.into());
        }
        self.quoted().map_or_else(|| self.word().map(literal), |text| text.map(Value::String))
    }

    fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        while !self.eat(close) {
            item(self)?;
            if !(self.eat(",") || self.eat(";") || self.rest.starts_with(close)) {
                return Err("expected ',' or a closing bracket");
            }
        }
        Ok(())
    }

    /// `None` if no quote comes next.
    fn quoted(&mut self) -> Option<Parsed<String>> {
        let quote = self.peek().filter(|next| matches!(next, '"' | '\''))?;
        self.next_char();
        Some(self.until_quote(quote))
    }

    fn until_quote(&mut self, quote: char) -> Parsed<String> {
        const UNCLOSED: &str = "a quote is never closed";
        // Escapes are UTF-16, where one character can take two.
        let mut units = Vec::new();
        loop {
            let character = match self.next_char().ok_or(UNCLOSED)? {
                found if found == quote => {
                    return String::from_utf16(&units).map_err(|_| "a \\u escape is incomplete");
                }
                '\\' => match self.next_char().ok_or(UNCLOSED)? {
                    'u' => {
                        let unit = self.rest.get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok());
                        units.push(unit.ok_or("\\u needs four hexadecimal digits")?);
                        self.rest = &self.rest[4..];
                        continue;
                    }
                    'n' => '\n',
                    't' => '\t',
                    'r' => '\r',
                    'b' => '\u{8}',
                    'f' => '\u{c}',
                    same @ ('"' | '\'' | '\\' | '/' | '\n') => same,
                    _ => return Err("unknown escape; write a backslash as \\\\"),
                },
                plain => plain,
            };
            units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
        }
    }

    fn word(&mut self) -> Parsed<&'a str> {
        let end = self
            .rest
            .find(|c: char| c.is_whitespace() || "{}[]:,;=#/\\".contains(c))
            .unwrap_or(self.rest.len());
        let word;
        (word, self.rest) = self.rest.split_at(end);
        if word.is_empty() { Err("expected a value") } else { Ok(word) }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Skips space and comments first.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start();
            let end = match self.rest.as_bytes() {
                [b'/', b'*', ..] => "*/",
                [b'/', b'/', ..] | [b'#', ..] => "\n",
                _ => return self.rest.chars().next(),
            };
            self.rest = self.rest[1..].split_once(end).map_or("", |(_, after)| after);
        }
    }

    fn next_char(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }
}

fn literal(word: &str) -> Value {
    match word.to_ascii_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        // A number that would be written differently stays text, so that a name such as 1.10 is kept.
        _ => word
            .parse::<Number>()
            .ok()
            .filter(|number| number.to_string() == word)
            .map_or(word.into(), Value::Number),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn takes_what_gson_takes() {
        let text = "{jobName: sync, 'a' => 'x \"y\"'; scriptCommandLine=\"script/demo.sh\", // note\n\
                    n: 64.0, /* b */ v: 1.10, list: [TRUE; null, '\\ud83d\\ude00\\u003d'], # last\n}";
        let expected = json!({
            "jobName": "sync", "a": "x \"y\"", "scriptCommandLine": "script/demo.sh", "n": 64.0, "v": "1.10",
            "list": [true, null, "😀="],
        });
        assert_eq!(parse_lenient(text), Ok(expected));
    }

    #[test]
    fn says_where_it_broke() {
        assert_eq!(parse_lenient("{a:1,\n b 2}"), Err("expected ':' at line 2 column 4".to_owned()));
        for text in ["", "{", "{a:'x", "{a:1 b:2}", "[1] 2", "'\\u12é'", "'\\ud83d'", &"[".repeat(100_000)] {
            assert!(parse_lenient(text).is_err(), "{text}");
        }
    }
}
