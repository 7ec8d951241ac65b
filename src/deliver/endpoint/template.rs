//! A request's body from a minijinja template. Every value is written as JSON, so a record's text stays text.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail};
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};
use regex::Regex;
use serde::de::IgnoredAny;

const SAMPLE: &[u8] =
    br#"{"message":"a \"sample\"","severity":"FATAL","logtriage":{"source":"logs-raw/0/0","score":80}}"#;

pub struct Template {
    environment: Environment<'static>,
    name: String,
    max_records: Option<usize>,
    secrets: Vec<String>,
}

impl Template {
    /// Tries the template on sample records, so that a mistake shows before any real one depends on it.
    pub fn parse(name: &str, source: &str, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let mut environment = Environment::new();
        environment.set_auto_escape_callback(|_| AutoEscape::Json);
        environment.set_undefined_behavior(UndefinedBehavior::Chainable);
        environment.add_template_owned(name.to_owned(), source.to_owned())?;

        let place =
            |word: &str| format!("{name}:{}", source.lines().position(|line| line.contains(word)).unwrap_or(0) + 1);
        let mut variables = BTreeMap::new();
        for path in environment.get_template(name)?.undeclared_variables(true) {
            let mut steps = path.split('.');
            match (steps.next().unwrap_or_default(), steps.next()) {
                ("env", Some(wanted)) => {
                    let missing = || format!("{}: the environment variable {wanted} is not set", place(wanted));
                    variables.insert(wanted.to_owned(), variable(wanted).with_context(missing)?);
                }
                ("records" | "lane", _) => {}
                (other, _) if environment.globals().any(|(global, _)| global == other) => {}
                (other, _) => {
                    bail!("{}: `{other}` is unknown; a template has `records`, `lane` and `env.NAME`", place(other))
                }
            }
        }
        // Keys and tokens are long, or mix letters and digits.
        let is_token = |word: &&str| word.len() >= 16 || word.contains(|character: char| character.is_ascii_digit());
        let words = Regex::new(r"[A-Za-z0-9_+/=-]{8,}")?;
        let tokens = words.find_iter(source).map(|word| word.as_str()).filter(is_token).map(str::to_owned);
        let secrets = tokens.chain(variables.values().cloned()).collect();
        environment.add_global("env", Value::from_pairs(variables));

        let limit = Regex::new(r"\{#-?\s*max-records:\s*([1-9][0-9]*)")?.captures(source);
        let max_records = limit.and_then(|limit| limit[1].parse().ok());
        let template = Self { environment, name: name.to_owned(), max_records, secrets };
        (1..=max_records.unwrap_or(2).min(2)).try_for_each(|records| template.try_out(records))?;
        Ok(template)
    }

    fn try_out(&self, records: usize) -> anyhow::Result<()> {
        let mut body = Vec::new();
        self.render("critical", std::iter::repeat_n(SAMPLE, records), &mut body)?;
        let values: Result<Vec<IgnoredAny>, _> = serde_json::Deserializer::from_slice(&body).into_iter().collect();
        let name = &self.name;
        match values {
            Ok(values) if values.is_empty() => bail!("{name} writes nothing for a record"),
            Ok(_) => Ok(()),
            Err(error) => Err(anyhow!(
                "{name} does not write JSON for {records} sample records: {error} of its output; `{{{{ }}}}` adds the quotes itself"
            )),
        }
    }

    /// The most records that the template has room for.
    pub fn max_records(&self) -> Option<usize> {
        self.max_records
    }

    pub(super) fn secrets(&self) -> &[String] {
        &self.secrets
    }

    pub(super) fn render<'a>(
        &self,
        lane: &str,
        records: impl Iterator<Item = &'a [u8]>,
        out: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        // JSON allows more than serde_json reads, such as half a surrogate pair.
        let parse = |record| {
            serde_json::from_slice(record)
                .unwrap_or_else(|_| context! { raw => String::from_utf8_lossy(record).into_owned() })
        };
        let records: Vec<Value> = records.map(parse).collect();
        self.environment.get_template(&self.name)?.render_captured_to(context! { records, lane }, out)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(source: &str) -> Result<Template, String> {
        Template::parse("t.j2", source, |name| name.ends_with("KEY").then(|| "opensesame".to_owned()))
            .map_err(|it| it.to_string())
    }

    fn render(template: &Template, records: &[Value]) -> Vec<Value> {
        let (records, mut body) = (Vec::from_iter(records.iter().map(Value::to_string)), Vec::new());
        template.render("critical", records.iter().map(String::as_bytes), &mut body).unwrap();
        serde_json::Deserializer::from_slice(&body).into_iter().map(Result::unwrap).collect()
    }

    fn texts(value: &Value) -> Vec<&str> {
        match value {
            Value::Array(items) => items.iter().flat_map(texts).collect(),
            Value::Object(members) => members.values().flat_map(texts).collect(),
            other => other.as_str().into_iter().collect(),
        }
    }

    #[test]
    fn a_records_text_stays_text_in_every_shipped_template() {
        let text = "a \"quote\"\\\r\n{{ env.KEY }} {% raw %} <!channel> \u{0} ü";
        let odd = [
            json!({}),
            json!({ "body": { "a": [1] }, "service": 7, "severity": null }),
            json!({ "raw": "ü".repeat(900_000) }),
        ];
        for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/templates")).unwrap() {
            let path = entry.unwrap().path();
            let template = parse(&std::fs::read_to_string(&path).unwrap()).unwrap();
            let body = &render(&template, &[json!({ "message": text })])[0];
            assert!(texts(body).iter().any(|found| found.contains(text)), "{path:?}: {body}");
            if path.ends_with("slack.j2") {
                assert!(
                    !body["text"].to_string().contains("channel") && !body.to_string().contains("mrkdwn"),
                    "{body}"
                );
            }
            for record in &odd {
                let body = render(&template, std::slice::from_ref(record)).remove(0);
                let longest = texts(&body).iter().map(|text| text.chars().count()).max();
                assert!(path.ends_with("splunk.j2") || longest <= Some(20_000), "{path:?}");
            }
        }
    }

    #[test]
    fn a_mistake_is_refused_with_its_place() {
        for (source, expected) in [
            ("[\n{% for record in records %}", "t.j2:2"),
            ("\n\n{{ recrods }}", "t.j2:3: `recrods` is unknown"),
            ("\n{{ records | sorted }}", "t.j2:2"),
            ("{{ env.TOKEN }}", "t.j2:1: the environment variable TOKEN is not set"),
            ("{\n\"text\": \"{{ lane }}\"}", "at line 2"),
            ("[{% for record in records %}{{ record }}{% endfor %}]", "for 2 sample records"),
            ("", "writes nothing"),
        ] {
            let error = parse(source).err().unwrap();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn variables_and_tokens_are_secrets() {
        let template = parse(r#"{# max-records: 1 #}{"key": {{ env.KEY }}, "routing_key": "R0ut1ngKey"}"#).unwrap();
        assert_eq!(
            (template.secrets(), template.max_records()),
            (&["R0ut1ngKey", "opensesame"].map(String::from)[..], Some(1))
        );
    }
}
