//! Demangling a C++ function's symbol, and abbreviating the result.

use std::collections::HashSet;

use crate::image::Demangled;

/// Brackets that nest deeper than this are taken as plain text.
const MAX_NESTING: usize = 64;

const ANONYMOUS_NAMESPACE: &str = "(anonymous namespace)";

/// The words of the language's own types and values, which say little about what a kernel does.
const KEYWORDS: [&str; 15] = [
    "bool", "char", "const", "double", "false", "float", "int", "long", "restrict", "short",
    "signed", "true", "unsigned", "void", "volatile",
];

/// The types whose names have several words, each before those that it starts with.
const SIZED_TYPES: [&str; 8] = [
    "unsigned long long",
    "unsigned long",
    "unsigned int",
    "unsigned short",
    "unsigned char",
    "signed char",
    "long long",
    "long double",
];

/// A function's name, without its parameters. `None` unless `symbol` is a mangled name that can be read.
pub(super) fn demangle(symbol: &str) -> Option<String> {
    Demangled::name(symbol).map(|it| it.text)
}

/// The same, with its parameters.
pub(super) fn signature(symbol: &str) -> Option<String> {
    Demangled::signature(symbol).map(|it| it.text)
}

/// A piece of a demangled name.
enum Token<'a> {
    /// An identifier, a number or an operator's name.
    Word(&'a str),
    /// `::`
    Scope,
    /// A space, or any other punctuation.
    Mark(char),
    /// An opening bracket, and the items between the commas in it.
    List(char, Vec<Vec<Token<'a>>>),
}

/// A demangled name, split at its brackets.
pub(super) struct Name<'a>(Vec<Token<'a>>);

impl<'a> Name<'a> {
    pub(super) fn parse(mut text: &'a str) -> Self {
        Self(parse_item(&mut text, None, 0))
    }

    /// Without namespaces and lambdas. A lambda is replaced by the function that it is written in. If this may be a
    /// method, the scope that may be its class stays.
    pub(super) fn brief(&self, may_be_method: bool) -> String {
        Abbreviator { seen: None }.item(&self.0, 1 + usize::from(may_be_method))
    }

    /// The same, also without those of its templates' arguments that have no new identifier in them.
    pub(super) fn skeleton(&self, may_be_method: bool) -> String {
        Abbreviator { seen: Some(HashSet::new()) }.item(&self.0, 1 + usize::from(may_be_method))
    }

    /// All that an abbreviation may leave out, in small pieces, the most telling kind first.
    pub(super) fn details(&self) -> Vec<String> {
        let mut details = Details::default();
        details.collect(&self.0);
        let Details { words, lists, lambda_numbers } = details;
        [words, lists, lambda_numbers].into_iter().flatten().collect()
    }

    /// Whether a lambda's type is among its templates' arguments, or those of its class.
    pub(super) fn takes_lambda(&self) -> bool {
        self.0.iter().any(|token| matches!(token, Token::List('<', items) if has_lambda(items)))
    }
}

/// Reads up to the comma or the `closing` bracket that ends an item.
fn parse_item<'a>(text: &mut &'a str, closing: Option<char>, depth: usize) -> Vec<Token<'a>> {
    let mut tokens = Vec::new();
    while let Some(next) = text.chars().next() {
        if closing.is_some_and(|closing| next == closing || next == ',') {
            break;
        }
        let (word, rest) = text.split_at(word_len(text));
        if !word.is_empty() {
            *text = rest;
            tokens.push(Token::Word(word));
        } else if let Some(rest) = text.strip_prefix("::") {
            *text = rest;
            tokens.push(Token::Scope);
        } else {
            *text = &text[next.len_utf8()..];
            tokens.push(match closing_of(next).filter(|_| depth < MAX_NESTING) {
                Some(closing) => Token::List(next, parse_list(text, closing, depth + 1)),
                None => Token::Mark(next),
            });
        }
    }
    tokens
}

/// Reads up to and including the `closing` bracket.
fn parse_list<'a>(text: &mut &'a str, closing: char, depth: usize) -> Vec<Vec<Token<'a>>> {
    let mut items = Vec::new();
    loop {
        *text = text.trim_start();
        items.push(parse_item(text, Some(closing), depth));
        let Some(rest) = text.strip_prefix(',') else { break };
        *text = rest;
    }
    *text = text.strip_prefix(closing).unwrap_or(text);
    items.retain(|item| !item.is_empty());
    items
}

fn word_len(text: &str) -> usize {
    if text.starts_with(ANONYMOUS_NAMESPACE) {
        return ANONYMOUS_NAMESPACE.len();
    }
    let is_letter = |letter: char| letter.is_alphanumeric() || "_$".contains(letter);
    let (word, rest) = text.split_at(text.find(|it| !is_letter(it)).unwrap_or(text.len()));
    let sized = SIZED_TYPES
        .iter()
        .find(|it| text.strip_prefix(*it).is_some_and(|rest| !rest.starts_with(is_letter)));
    if let Some(sized) = sized {
        return sized.len();
    } else if word != "operator" {
        return word.len();
    }
    let signs = rest.strip_prefix("()").or_else(|| rest.strip_prefix("[]"));
    let rest = signs.unwrap_or_else(|| rest.trim_start_matches(|it| "<>=!+-*/%&|^~".contains(it)));
    text.len() - rest.len()
}

fn closing_of(opening: char) -> Option<char> {
    Some(match opening {
        '<' => '>',
        '(' => ')',
        '{' => '}',
        _ => return None,
    })
}

/// The parts between the `::` of a qualified name.
fn components<'t, 'a>(item: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    item.split(|token| matches!(token, Token::Scope))
}

/// Which of its function's lambdas a component is, from 1. A lambda is `{lambda(int)#1}`, or for clang `$_0`.
fn lambda_number(component: &[Token<'_>]) -> Option<u32> {
    match component.first()? {
        Token::Word(word) => word.strip_prefix("$_")?.parse::<u32>().ok()?.checked_add(1),
        Token::List('{', items) => match items.first()?.as_slice() {
            [Token::Word("lambda"), .., Token::Word(number)] => number.parse().ok(),
            _ => None,
        },
        _ => None,
    }
}

fn has_lambda(items: &[Vec<Token<'_>>]) -> bool {
    let is_in_list =
        |token: &Token<'_>| matches!(token, Token::List(_, items) if has_lambda(items));
    items.iter().any(|item| {
        components(item).any(|it| lambda_number(it).is_some()) || item.iter().any(is_in_list)
    })
}

fn is_identifier(word: &str) -> bool {
    let is_number = word.starts_with(|it: char| it.is_ascii_digit());
    !is_number && !word.split(' ').all(|it| KEYWORDS.contains(&it))
}

/// Of a component that is a scope, only the name and its template's arguments. A function has its types around those.
fn bare_scope<'t, 'a>(component: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let parameters = component.iter().rposition(|token| matches!(token, Token::List('(', _)));
    let named = &component[..parameters.unwrap_or(component.len())];
    &named[named.iter().rposition(|token| matches!(token, Token::Word(_))).unwrap_or(0)..]
}

struct Abbreviator<'a> {
    /// The identifiers so far, if an argument without a new one is left out.
    seen: Option<HashSet<&'a str>>,
}

impl<'a> Abbreviator<'a> {
    /// Keeps the last `kept` components of a qualified name, and the scopes that have a template's arguments.
    fn item(&mut self, item: &[Token<'a>], kept: usize) -> String {
        let mut parts: Vec<_> = components(item).collect();
        let last = parts.len() - 1;
        for scope in parts[..last].iter_mut().filter(|it| lambda_number(it).is_none()) {
            *scope = bare_scope(scope);
        }
        let is_noise = |part: &[Token<'_>]| {
            lambda_number(part).is_some()
                || matches!(part, [Token::Word("operator()" | ANONYMOUS_NAMESPACE), ..])
        };
        if !parts.iter().all(|part| is_noise(part)) {
            parts.retain(|part| !is_noise(part));
        }
        let first_kept = parts.len().saturating_sub(kept);
        let mut texts = Vec::new();
        for (index, part) in parts.into_iter().enumerate() {
            if index >= first_kept || part.iter().any(|it| matches!(it, Token::List('<', _))) {
                texts.push(self.component(part));
            }
        }
        texts.join("::").trim().to_owned()
    }

    fn component(&mut self, component: &[Token<'a>]) -> String {
        // A number has its type before it, as in `(unsigned long)16`.
        let tokens = match component {
            [Token::List('(', _), number @ ..] if is_number(number) => number,
            whole => whole,
        };
        let mut text = String::new();
        for token in tokens {
            match token {
                Token::Word(word) => {
                    if let Some(seen) = self.seen.as_mut().filter(|_| is_identifier(word)) {
                        seen.insert(word);
                    }
                    text.push_str(word);
                }
                Token::Scope => text.push_str("::"),
                Token::Mark(mark) => text.push(*mark),
                Token::List(opening, items) => text.push_str(&self.list(*opening, items)),
            }
        }
        text
    }

    fn list(&mut self, opening: char, items: &[Vec<Token<'a>>]) -> String {
        let mut texts = Vec::new();
        for item in items {
            let known = self.seen.as_ref().map(HashSet::len);
            let text = self.item(item, 1);
            if self.seen.as_ref().is_none_or(|seen| Some(seen.len()) > known) {
                texts.push(text);
            }
        }
        if texts.is_empty() && self.seen.is_some() {
            return String::new();
        }
        format!("{opening}{}{}", texts.join(", "), closing_of(opening).unwrap_or(opening))
    }
}

fn is_number(tokens: &[Token<'_>]) -> bool {
    matches!(tokens, [Token::Word(_)] | [Token::Mark('-'), Token::Word(_)])
}

#[derive(Default)]
struct Details {
    /// Identifiers, keywords and numbers.
    words: Vec<String>,
    /// Lists of arguments and of parameters, abbreviated.
    lists: Vec<String>,
    /// For each lambda, its number after those of the lambdas around it: `lambda 3.1`.
    lambda_numbers: Vec<String>,
}

impl Details {
    fn collect(&mut self, item: &[Token<'_>]) {
        let numbers: Vec<_> =
            components(item).filter_map(lambda_number).map(|it| it.to_string()).collect();
        if !numbers.is_empty() {
            self.lambda_numbers.push(format!("lambda {}", numbers.join(".")));
        }
        for component in components(item) {
            match (lambda_number(component), component) {
                (Some(_), [Token::List(_, items), ..]) => {
                    let is_list = |token: &&Token<'_>| matches!(token, Token::List(..));
                    items.iter().flatten().filter(is_list).for_each(|it| self.add(it));
                }
                (Some(_), _) => {}
                (None, _) => component.iter().for_each(|it| self.add(it)),
            }
        }
    }

    fn add(&mut self, token: &Token<'_>) {
        match token {
            Token::Word(word) => self.words.push((*word).to_owned()),
            Token::List(opening, items) => {
                self.lists.push(Abbreviator { seen: None }.list(*opening, items));
                for item in items {
                    self.collect(item);
                }
            }
            Token::Scope | Token::Mark(_) => {}
        }
    }
}
