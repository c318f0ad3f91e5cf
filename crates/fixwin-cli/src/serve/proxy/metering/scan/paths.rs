/// A step that stands for any name, unless another path has that name.
pub const ANY: &str = "*";
/// A step that stands for each element of an array.
pub const ELEMENT: &str = "[]";

/// Paths into JSON as a tree of fields, with a tag where each ends.
#[derive(Debug)]
pub struct Paths<T> {
    fields: Vec<Field<T>>,
}

/// A place in the tree.
#[derive(Debug, Clone, Copy)]
pub struct FieldId(usize);

impl FieldId {
    pub const ROOT: Self = Self(0);
}

#[derive(Debug)]
struct Field<T> {
    children: Vec<(String, FieldId)>,
    any: Option<FieldId>,
    element: Option<FieldId>,
    tag: Option<T>,
}

impl<T> Default for Paths<T> {
    fn default() -> Self {
        Self { fields: vec![Field::new()] }
    }
}

impl<T> Field<T> {
    fn new() -> Self {
        Self { children: Vec::new(), any: None, element: None, tag: None }
    }
}

impl<T: Copy> Paths<T> {
    /// A field has one tag, which is the last that it was given.
    pub fn add<'a>(&mut self, steps: impl IntoIterator<Item = &'a str>, tag: T) {
        let end = steps.into_iter().fold(FieldId::ROOT, |parent, step| self.add_step(parent, step));
        self.fields[end.0].tag = Some(tag);
    }

    pub fn child(&self, parent: FieldId, name: &[u8]) -> Option<FieldId> {
        self.fields[parent.0].named(name).or(self.fields[parent.0].any)
    }

    pub fn element(&self, array: FieldId) -> Option<FieldId> {
        self.fields[array.0].element
    }

    pub fn tag(&self, field: FieldId) -> Option<T> {
        self.fields[field.0].tag
    }

    fn add_step(&mut self, parent: FieldId, step: &str) -> FieldId {
        let (new, parent) = (FieldId(self.fields.len()), &mut self.fields[parent.0]);
        let child = match step {
            ANY => *parent.any.get_or_insert(new),
            ELEMENT => *parent.element.get_or_insert(new),
            name => parent.named(name.as_bytes()).unwrap_or_else(|| {
                parent.children.push((name.to_owned(), new));
                new
            }),
        };
        if child.0 == new.0 {
            self.fields.push(Field::new());
        }
        child
    }
}

impl<T> Field<T> {
    fn named(&self, name: &[u8]) -> Option<FieldId> {
        self.children.iter().find(|(known, _)| known.as_bytes() == name).map(|(_, child)| *child)
    }
}
