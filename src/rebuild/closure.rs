//! Pairing a lambda's captures by name.
//!
//! A closure's members follow the first uses of what it captures, so an edit of the lambda's body may reorder them.

use crate::image::LAMBDA;
use crate::model::{DataType, Member};
use crate::recording::Piece;

/// The name of a type, without the places of the lambdas in it.
pub(super) fn without_places(name: &str) -> String {
    let mut parts = name.split(LAMBDA);
    let mut stable = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        stable.extend(["(lambda)", part.split_once(')').map_or("", |(_, rest)| rest)]);
    }
    stable
}

/// The pieces of an `old` object that make up a `new` one, which may differ in its closures only. The error says how else it does.
pub(super) fn pieces(old: &DataType, new: &DataType) -> Result<Vec<Piece>, String> {
    match (old, new) {
        _ if old == new => Ok(vec![Piece { from: 0, to: 0, len: old.size() }]),
        (DataType::Pointer(before), DataType::Pointer(now))
            if without_places(before) == without_places(now) =>
        {
            Ok(vec![Piece { from: 0, to: 0, len: old.size() }])
        }
        (
            DataType::Structure { name: old_name, members: before, .. },
            DataType::Structure { name, members: now, .. },
        ) if without_places(old_name) == without_places(name) => {
            let pairs = if name == DataType::UNNAMED {
                pair_captures(before, now)?
            } else {
                pair_members(name, before, now)?
            };
            let mut all = Vec::new();
            for (old, new) in pairs {
                let inner = pieces(&old.data_type, &new.data_type)
                    .map_err(|reason| format!("in `{}`, {reason}", new.name))?;
                all.extend(inner.into_iter().map(|it| Piece {
                    from: old.offset + it.from,
                    to: new.offset + it.to,
                    ..it
                }));
            }
            Ok(all)
        }
        _ => Err(format!("the type is `{}`, and was `{}`", new.name(), old.name())),
    }
}

type Pairs<'a> = Vec<(&'a Member, &'a Member)>;

fn pair_captures<'a>(before: &'a [Member], now: &'a [Member]) -> Result<Pairs<'a>, String> {
    let pair = |new: &'a Member| {
        let namesakes: Vec<_> = before.iter().filter(|old| old.name == new.name).collect();
        match namesakes[..] {
            [old] => Ok((old, new)),
            [] => {
                Err(format!("the lambda captures `{}`, which the recorded one did not", new.name))
            }
            _ => {
                Err("the lambda's captures have changed, and some of them have no names".to_owned())
            }
        }
    };
    now.iter().map(pair).collect()
}

/// The members of a class that has a name may move only because a closure among them has another size.
fn pair_members<'a>(
    class: &str,
    before: &'a [Member],
    now: &'a [Member],
) -> Result<Pairs<'a>, String> {
    if before.iter().map(|it| &it.name).ne(now.iter().map(|it| &it.name)) {
        return Err(format!("`{class}` has other members"));
    }
    Ok(before.iter().zip(now).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ValueType::{self, F64, I32};

    fn class(name: &str, members: &[(&str, u64, ValueType)]) -> DataType {
        let member = |&(name, offset, number): &(&str, u64, ValueType)| {
            Member::new(name, offset, DataType::Number(number))
        };
        DataType::Structure {
            name: name.to_owned(),
            size: 16,
            members: members.iter().map(member).collect(),
        }
    }

    #[test]
    fn only_a_closure_may_have_its_members_in_another_order() {
        let reordered = |name, members: &[_]| {
            pieces(&class(name, &[("n", 0, I32), ("a", 8, F64)]), &class(name, members))
        };
        let swapped = [("a", 0, F64), ("n", 8, I32)];
        assert_eq!(
            reordered(DataType::UNNAMED, &swapped).unwrap(),
            [Piece { from: 8, to: 0, len: 8 }, Piece { from: 0, to: 8, len: 4 }]
        );
        assert_eq!(reordered("Cell", &swapped).unwrap_err(), "`Cell` has other members");
        assert!(
            reordered(DataType::UNNAMED, &[("b", 0, F64)]).unwrap_err().contains("captures `b`")
        );
        assert!(
            reordered(DataType::UNNAMED, &[("n", 0, F64)])
                .unwrap_err()
                .contains("in `n`, the type is `f64`")
        );
    }

    #[test]
    fn a_lambda_keeps_its_type_when_it_moves() {
        assert_eq!(without_places("For<(lambda at a.cpp:3:9), 4>"), "For<(lambda), 4>");
    }
}
