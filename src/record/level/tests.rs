use super::formats::FORMATS;
use super::*;
use crate::record::Severity::{self, *};
use crate::record::{Reader, Record, Wanted};

fn read(text: &str) -> Reader {
    let mut reader = Reader::new(&Wanted::default());
    reader.read(&Record::new(text.as_bytes())).unwrap();
    reader
}

#[track_caller]
fn assert_severities(cases: &[(&str, Severity)]) {
    let wrong = cases.iter().map(|&(line, wanted)| (line, wanted, read(line).reading().severity()));
    assert_eq!(Vec::from_iter(wrong.filter(|(_, wanted, got)| wanted != got)), []);
}

#[test]
fn the_manual_has_a_true_sample_of_every_producer() {
    let table = include_str!("../../../docs/records.md").split_once("| Read as | Sample").unwrap().1;
    let mut listed = Vec::new();
    for row in table.lines().skip(2) {
        let [_, producer, sample, severity, _] = row
            .replace("\\|", "\0")
            .split('|')
            .map(str::trim)
            .map(str::to_owned)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap();
        let sample = sample.trim_matches('`').replace('\0', "|");
        let reader = read(&sample);
        assert_eq!(reader.reading().severity().as_str(), severity.to_uppercase(), "{sample}");
        let is_format =
            Formats::default().find(sample.as_bytes()).is_some_and(|(format, _)| format.producer == producer);
        assert!(is_format || reader.reading().evidence().iter().any(|piece| piece.producer == producer), "{sample}");
        listed.push(producer);
    }
    for producer in FORMATS.iter().map(|format| format.producer).chain(LEVEL_KEYS.iter().map(|key| key.producer)) {
        assert!(listed.iter().any(|it| it == producer), "docs/records.md has no sample of {producer}");
    }
}

#[test]
fn the_level_is_found_where_formats_put_it() {
    assert_severities(&[
        (r#"time="2026-03-14T09:26:53Z" msg="said level=debug \" here" level=fatal"#, Fatal),
        (r#"t=2026-03-14T09:26:53+0000 ids=[1,2] lvl="eror" msg=x"#, Error),
        ("<2>disk gone", Critical),
        ("<134>1 2026-03-14T09:26:53Z web-1 shop 7 - - FATAL no database", Fatal),
        ("F0314 09:26:53.589793       1 boot.go:7] no lease", Fatal),
        ("2026-03-14T09:26:53.5Z stderr F panic: nil map", Fatal),
        ("2026-03-14T09:26:53.5Z stderr F E0314 09:26:53.5 1 a.go:7] lost", Error),
        ("thread 'main' (7) panicked at src/main.rs:4:5:", Fatal),
        ("fatal error: all goroutines are asleep", Fatal),
        ("CRITICAL:root:no database", Critical),
        ("2026-03-14 09:26:53,589 - shop - CRITICAL - no database", Critical),
        ("2026-03-14 09:26:53,589 root ERROR no database", Error),
        ("2026-03-14 09:26:53.589 | CRITICAL | shop:run:7 - gone", Critical),
        ("2026-03-14 09:26:53.5890|FATAL|Shop.Worker|gone", Fatal),
        ("09:26:53.589 [http] ERROR c.e.Pay - charge failed", Error),
        ("2026/03/14 09:26:53 [emerg] 1#1: bind() failed", Fatal),
        ("[Sat Mar 14 09:26:53.5 2026] [core:crit] [pid 1] gone", Critical),
        ("[2026-03-14T09:26:53,589][WARN ][o.e.c.r] watermark", Warn),
        ("[2026-03-14T09:26:53+00:00] shop.EMERGENCY: gone", Fatal),
        ("[09:26:53 FTL] Host stopped", Fatal),
        ("2026-03-14 09:26:53.589 UTC [90] PANIC:  could not write", Fatal),
        ("Mar 14 09:26:53 web shop[7]: ERROR gone", Error),
        ("2026-03-14T09:26:53.589Z\tfatal\tshop/main.go:41\tno config", Fatal),
        ("F, [2026-03-14T09:26:53.5 #7] FATAL -- : gone", Fatal),
        ("FATA[0000] no config", Fatal),
        ("\x1b[2m2026-03-14T09:26:53Z\x1b[0m \x1b[31mERROR\x1b[0m shop: gone", Error),
        ("crit: Shop.Worker[0]", Critical),
        ("2026-03-14 09:26:53,589 [Log Flusher] FATAL a.B - disk gone", Fatal),
        ("2026-03-14 09:26:53 [/debug/pprof] FATAL disk gone", Fatal),
        ("2026-03-14 09:26:53,589 [Alert Dispatcher] INFO a.B - sent", Info),
        ("2026/03/14 09:26:53 [crit] 1#1: INFO is the file's name", Critical),
        ("<14>1 2026-03-14T09:26:53Z web shop 7 - - FATAL no database", Fatal),
        ("<30>Mar 14 09:26:53 Gateway app[1]: FATAL db gone", Fatal),
        ("2026-03-14 09:26:53,589 - Shop - CRITICAL - x", Critical),
        ("2026-03-14 09:26:53,589 MainThread CRITICAL x", Critical),
        ("2026-03-14 09:26:53.589 UTC [1] postgres shop FATAL:  x", Fatal),
        ("Mar 14 09:26:53 web kernel: Kernel panic - not syncing", Fatal),
        ("2026-03-14 09:26:53,589 TRACE a.B - ERROR rate is 0", Trace),
        ("2026-03-14 09:26:53 [trace] ERROR no disk", Error),
        ("[09:26:53] [Server thread/ERROR]: no world", Error),
        ("2026-03-14 09:26:53.589 | SUCCESS  | shop:run:7 - done", Info),
        ("2026-03-14 09:26:53, Info                  CBS    Loaded", Info),
        ("2026-03-14T09:26:53.589Z info: started", Info),
        ("<27>Mar 14 09:26:53 web 5790672ab6a0[7]: INFO ready", Info),
        ("<27>Mar 14 09:26:53 web shop[7]: INFO ready", Error),
        ("Mar 14 09:26:53 staging kernel: Kernel panic - not syncing", Fatal),
    ]);
}

#[test]
fn the_message_is_never_searched() {
    assert_severities(&[
        ("no FATAL error was found", Unknown),
        ("2026-03-14 09:26:53 Recovered FATAL state", Unknown),
        ("2026-03-14 09:26:53 user set the level=fatal", Unknown),
        ("2026-03-14 09:26:53 INFO FATAL is a word", Info),
        ("level=info msg=\"a FATAL thing\"", Info),
        ("2026-03-14T09:26:53.5Z stdout F ready", Unknown),
        (r#"10.0.0.1 - - [14/Mar/2026:09:26:53 +0000] "GET /ERROR HTTP/1.1" 200"#, Unknown),
        ("level=info msg=firing severity=critical", Info),
        ("LOG_LEVEL=FATAL", Unknown),
        ("thread 'main' started", Unknown),
        ("started\nFATAL on the second line", Unknown),
        ("Mar 14 09:26:53 web sshd[7]: Invalid user FATAL from 10.0.0.4", Unknown),
        ("2026-03-14 09:26:53 critical section entered", Unknown),
        ("2026-03-14 09:26:53 ALERT rows archived", Unknown),
        ("2026-03-14 09:26:53 10.0.0.4 TRACE /index.html 405", Unknown),
        ("  fatal: true", Unknown),
        ("FATAL = 50", Unknown),
        ("Total: 5 (HIGH: 1, CRITICAL: 1)", Unknown),
        ("CRITICAL: 0", Unknown),
        ("Mar 14 09:26:53 web sudo: bob : TTY=pts/0 ; COMMAND=/bin/grep FATAL a.log", Unknown),
        (r#"Saved the ticket {"severity":"critical"}"#, Unknown),
        (r#"{"level":"info","record":{"message":"FATAL is a word"}}"#, Info),
        (r#"{"level":"info","json":{"severity":"critical"}}"#, Info),
    ]);
}
