//! Turns `forebay.h` into a Fortran module. It reads only the few forms that cbindgen writes there.

use std::fmt::Write;

const HEAD: &str = "\
! All of forebay.h, with fb_ in place of forebay_ in the functions' names. It is generated; do not edit it.
! A pointer that may be null is an optional argument, and a callback is a type(c_funptr).
module forebay_c
  use, intrinsic :: iso_c_binding
  implicit none
";

struct Header<'a> {
    /// The names of the types that are numbers, callbacks and records.
    numbers: Vec<&'a str>,
    callbacks: Vec<&'a str>,
    records: Vec<&'a str>,
}

/// Such as `const struct a *b[3]`.
struct Declaration<'a> {
    base: &'a str,
    stars: usize,
    is_const: bool,
    name: &'a str,
    length: Option<&'a str>,
}

fn parse(text: &str) -> Declaration<'_> {
    let (text, length) =
        text.split_once('[').map_or((text, None), |(text, rest)| (text, rest.strip_suffix(']')));
    let mut words = text.split([' ', '*', '\n']).filter(|word| !["", "const", "struct"].contains(word));
    let (base, name) = (words.next().unwrap(), words.next().unwrap());
    Declaration { base, stars: text.matches('*').count(), is_const: text.contains("const"), name, length }
}

impl Header<'_> {
    /// The type of a value, and its zero.
    fn value(&self, base: &str, stars: usize) -> (String, &'static str) {
        let (name, zero) = match base {
            _ if stars > 0 => ("type(c_ptr)", "c_null_ptr"),
            _ if self.callbacks.contains(&base) => ("type(c_funptr)", "c_null_funptr"),
            _ if self.records.contains(&base) => return (format!("type({base})"), ""),
            _ if self.numbers.contains(&base) || base == "uint32_t" => ("integer(c_int32_t)", "0"),
            "uint64_t" | "int64_t" => ("integer(c_int64_t)", "0"),
            "uint8_t" => ("integer(c_int8_t)", "0_c_int8_t"),
            "size_t" => ("integer(c_size_t)", "0"),
            "double" => ("real(c_double)", "0"),
            "bool" => ("logical(c_bool)", ".false."),
            "char" => ("character(kind=c_char)", "c_null_char"),
            _ => panic!("no Fortran type for {base}"),
        };
        (name.to_owned(), zero)
    }

    fn field(&self, text: &str) -> String {
        let Declaration { base, stars, name, length, .. } = parse(text);
        let (kind, zero) = self.value(base, stars);
        let (length, equals) =
            (length.map(|length| format!("({length})")), if zero.is_empty() { "" } else { " = " });
        format!("    {kind} :: {name}{}{equals}{zero}\n", length.unwrap_or_default())
    }

    /// `next` is the name of the following parameter, which tells an array by its count.
    fn parameter(
        &self,
        &Declaration { base, stars, is_const, name, .. }: &Declaration<'_>,
        next: &str,
    ) -> String {
        let is_opaque = base == "void" || base.starts_with("forebay_") && !self.records.contains(&base);
        // The counter of `forebay_count_differences` is device memory.
        let is_value = stars == 0 || stars == 1 && is_opaque || name == "counter";
        if is_value {
            return format!("{}, value :: {name}", self.value(base, stars).0);
        }
        let is_array = base == "char" && stars == 1 || is_const && ["count", "rank"].contains(&next);
        let (intent, length) = match (is_array, is_const && stars == 1) {
            (true, _) => ("in), optional", "(*)"),
            (_, true) => ("in), optional", ""),
            _ => ("inout)", ""),
        };
        format!("{}, intent({intent} :: {name}{length}", self.value(base, stars - 1).0)
    }

    fn function(&self, text: &str) -> String {
        let (head, list) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap();
        let Declaration { base, stars, name, .. } = parse(head);
        let all: Vec<_> = list.split(',').filter(|&text| text != "void").map(parse).collect();
        let (own, names) =
            (name.replacen("forebay_", "fb_", 1), all.iter().map(|each| each.name).collect::<Vec<_>>());
        let mut text = format!(
            "    function {own}({}) &\n      bind(c, name=\"{name}\")\n      import\n",
            names.join(", ")
        );
        writeln!(text, "      {} :: {own}", self.value(base, stars).0).unwrap();
        for (index, each) in all.iter().enumerate() {
            writeln!(text, "      {}", self.parameter(each, names.get(index + 1).unwrap_or(&""))).unwrap();
        }
        text + "    end function\n"
    }
}

pub fn declarations(text: &str) -> String {
    let mut module = HEAD.to_owned();
    for (name, value) in text.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' ')) {
        writeln!(module, "  integer(c_int32_t), parameter :: {name} = {value}").unwrap();
    }
    let is_code = |line: &&str| !line.trim_start().starts_with(['/', '#']) && !line.contains("extern \"C\"");
    let code = text.lines().filter(is_code).collect::<Vec<_>>().join("\n");
    let (mut header, mut functions) =
        (Header { numbers: Vec::new(), callbacks: Vec::new(), records: Vec::new() }, String::new());
    for statement in code.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
        if let Some((head, field)) = statement.split_once('{') {
            let name = head.split_whitespace().last().unwrap();
            header.records.push(name);
            write!(module, "\n  type, bind(c) :: {name}\n{}", header.field(field)).unwrap();
        } else if statement.starts_with('}') {
            module += "  end type\n";
        } else if let Some(defined) = statement.strip_prefix("typedef ") {
            match defined.split_once("(*") {
                Some((_, rest)) => header.callbacks.extend(rest.split(')').next()),
                None if defined.starts_with("struct") => {}
                None => header.numbers.push(parse(defined).name),
            }
        } else if statement.ends_with(')') {
            functions += &header.function(statement);
        } else {
            module += &header.field(statement);
        }
    }
    format!("{module}\n  interface\n{functions}  end interface\nend module\n")
}
