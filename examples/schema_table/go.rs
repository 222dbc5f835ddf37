//! Reads the type descriptions that Go's linker leaves in every program for `reflect`.
//!
//! They hold what OpenAPI does not say: protobuf numbers, pointers and `omitempty`. The layout is that of
//! `internal/abi` in Go 1.19 to 1.25, in a 64-bit little-endian ELF file.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

pub struct Program {
    image: Vec<u8>,
    sections: Vec<Section>,
    /// The address that offsets of types and names count from.
    base: u64,
}

struct Section {
    name: String,
    address: u64,
    offset: u64,
    size: u64,
}

#[derive(Clone, Copy)]
pub struct Type<'a> {
    program: &'a Program,
    address: u64,
}

pub enum Kind<'a> {
    Basic(&'static str),
    Pointer(Type<'a>),
    Slice(Type<'a>),
    Map(Type<'a>),
    Struct,
    Other,
}

pub struct Field<'a> {
    pub name: &'a str,
    pub ty: Type<'a>,
    tags: &'a str,
}

impl Program {
    pub fn parse(image: Vec<u8>) -> Result<Self> {
        ensure!(image.starts_with(b"\x7fELF\x02\x01"), "not a 64-bit little-endian ELF file");
        let at = |offset: u64, size: usize| little_endian(&image[offset as usize..][..size]);
        let header = |index: u64| at(0x28, 8) + 64 * index;
        let names = at(header(at(0x3e, 2)) + 24, 8);
        let sections: Vec<Section> = (0..at(0x3c, 2))
            .map(header)
            .map(|header| {
                let name = image[(names + at(header, 4)) as usize..].iter().take_while(|byte| **byte != 0);
                Section {
                    name: name.map(|byte| char::from(*byte)).collect(),
                    address: at(header + 16, 8),
                    offset: at(header + 24, 8),
                    size: at(header + 32, 8),
                }
            })
            .collect();
        // A position-independent program keeps its types with the data that needs relocating.
        let home = if sections.iter().any(|section| section.name == ".typelink") { ".rodata" } else { ".data.rel.ro" };
        let base = sections.iter().find(|section| section.name == home).context("not a Go program")?.address;
        Ok(Self { image, sections, base })
    }

    /// Every named struct that the program has a pointer type for, by its OpenAPI name.
    pub fn structs(&self) -> Result<HashMap<String, Type<'_>>> {
        let links = self.sections.iter().find(|section| section.name.ends_with(".typelink")).context("no Go types")?;
        let linked = (0..links.size / 4).map(|index| self.ty(self.base + self.number(links.address + 4 * index, 4)));
        Ok(linked
            .filter_map(|ty| if let Kind::Pointer(target) = ty.kind() { Some(target) } else { None })
            .filter_map(|ty| Some((ty.openapi_name()?, ty)))
            .collect())
    }

    fn ty(&self, address: u64) -> Type<'_> {
        Type { program: self, address }
    }

    /// An identifier, and its struct tags if it has any.
    fn name(&self, address: u64) -> (&str, &str) {
        let bytes = self.bytes(address);
        let (name, rest) = counted_text(&bytes[1..]);
        (name, if bytes[0] & 2 == 0 { "" } else { counted_text(rest).0 })
    }

    fn number(&self, address: u64, size: usize) -> u64 {
        little_endian(&self.bytes(address)[..size])
    }

    fn bytes(&self, address: u64) -> &[u8] {
        let holds = |section: &&Section| (section.address..section.address + section.size).contains(&address);
        let section = self.sections.iter().find(holds).expect("types point into the program");
        &self.image[(section.offset + address - section.address) as usize..]
    }
}

impl<'a> Type<'a> {
    pub fn kind(self) -> Kind<'a> {
        let inner = |offset| self.program.ty(self.read(offset, 8));
        match self.read(23, 1) & 31 {
            1 => Kind::Basic("bool"),
            5 => Kind::Basic("int32"),
            6 => Kind::Basic("int64"),
            8 => Kind::Basic("byte"),
            14 => Kind::Basic("float"),
            21 => Kind::Map(inner(56)),
            22 => Kind::Pointer(inner(48)),
            23 => Kind::Slice(inner(48)),
            24 => Kind::Basic("string"),
            25 => Kind::Struct,
            _ => Kind::Other,
        }
    }

    /// Such as `io.k8s.api.apps.v1.Deployment`, for a named struct.
    pub fn openapi_name(self) -> Option<String> {
        const HAS_PACKAGE_AND_NAME: u64 = 0b101;
        if !matches!(self.kind(), Kind::Struct) || self.read(20, 1) & HAS_PACKAGE_AND_NAME != HAS_PACKAGE_AND_NAME {
            return None;
        }
        let text = |offset| self.program.name(self.program.base + self.read(offset, 4)).0;
        let (domain, path) = text(80).split_once('/')?;
        let parts = domain.rsplit('.').chain(path.split('/')).chain(text(40).rsplit('.').next());
        Some(parts.collect::<Vec<_>>().join("."))
    }

    pub fn fields(self) -> impl Iterator<Item = Field<'a>> {
        let program = self.program;
        (0..self.read(64, 8)).map(move |index| {
            let field = self.read(56, 8) + 24 * index;
            let (name, tags) = program.name(program.number(field, 8));
            Field { name, tags, ty: program.ty(program.number(field + 8, 8)) }
        })
    }

    fn read(self, offset: u64, size: usize) -> u64 {
        self.program.number(self.address + offset, size)
    }
}

impl<'a> Field<'a> {
    /// The comma-separated parts of one struct tag.
    pub fn tag(&self, key: &str) -> Vec<&'a str> {
        let value = self.tags.split_once(&format!("{key}:\"")).and_then(|(_, rest)| rest.split('"').next());
        value.map(|value| value.split(',').collect()).unwrap_or_default()
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Splits off text that follows its length, a varint.
fn counted_text(bytes: &[u8]) -> (&str, &[u8]) {
    let width = bytes.iter().take_while(|byte| **byte >= 0x80).count() + 1;
    let length = bytes[..width].iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
    let (text, rest) = bytes[width..].split_at(length);
    (str::from_utf8(text).expect("Go identifiers are UTF-8"), rest)
}
