//! JSON with a line for each field, but not for each element of a list.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::{Formatter, PrettyFormatter};

pub(super) fn to_string(value: &impl Serialize) -> String {
    let mut json = Serializer::with_formatter(Vec::new(), InlineLists(PrettyFormatter::new()));
    value.serialize(&mut json).expect("keys are text, and memory takes any write");
    String::from_utf8(json.into_inner()).expect("JSON is UTF-8") + "\n"
}

struct InlineLists(PrettyFormatter<'static>);

macro_rules! prettily {
    ($($method:ident($($flag:ident)?)),*) => {
        $(fn $method<W: ?Sized + Write>(&mut self, out: &mut W $(, $flag: bool)?) -> io::Result<()> {
            self.0.$method(out $(, $flag)?)
        })*
    };
}

impl Formatter for InlineLists {
    prettily!(
        begin_object(),
        begin_object_key(first),
        begin_object_value(),
        end_object_value(),
        end_object()
    );

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }
}
