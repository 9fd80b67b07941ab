//! Reordering the axes of an array, beside a plain copy of it.

use anyhow::{Result, ensure};
use forebay::{Device, Layout, Pod};

use super::timing::race;
use super::{Filter, Row};

const ORDERS: [&[usize]; 6] = [&[0, 2, 1], &[1, 2, 0], &[2, 0, 1], &[2, 1, 0], &[1, 0, 2], &[1, 0]];

pub fn run(device: &Device, is_wanted: Filter<'_>) -> Result<Vec<Row>> {
    let on_host = device.properties().shares_host_memory;
    let [words, doubles, pairs]: [&[&[usize]]; 3] = match on_host {
        true => [&[&[256; 3]], &[&[256; 3], &[5_000_000, 3], &[3, 5_000_000]], &[&[256; 3]]],
        false => [&[&[512; 3]], &[&[500, 333, 701], &[20_000_000, 3], &[3, 20_000_000]], &[&[384; 3]]],
    };
    let mut rows = Vec::new();
    permute(device, is_wanted, "f32", words, |index| index as u32, &mut rows)?;
    permute(device, is_wanted, "f64", doubles, |index| index as u64, &mut rows)?;
    permute(device, is_wanted, "complex f64", pairs, |index| [index as u64, !index as u64], &mut rows)?;
    Ok(rows)
}

fn permute<T: Pod + PartialEq>(
    device: &Device,
    is_wanted: Filter<'_>,
    name: &str,
    shapes: &[&[usize]],
    element: fn(usize) -> T,
    rows: &mut Vec<Row>,
) -> Result<()> {
    let joined =
        |values: &[usize], by: &str| values.iter().map(usize::to_string).collect::<Vec<_>>().join(by);
    for &extents in shapes {
        let orders = ORDERS.into_iter().filter(|order| order.len() == extents.len());
        let cases = orders.map(|order| {
            (format!("permute {name} {} to {}", joined(extents, "x"), joined(order, ",")), order)
        });
        let cases: Vec<_> = cases.filter(|(case, _)| is_wanted(case)).collect();
        if cases.is_empty() {
            continue;
        }
        let (stream, mut elements) =
            (device.stream()?, Vec::from_iter((0..extents.iter().product()).map(element)));
        let (source, mut permuted, mut copied) = (
            stream.upload(&elements)?,
            stream.alloc::<T>(elements.len())?,
            stream.alloc::<T>(elements.len())?,
        );
        for (case, order) in cases {
            let from = Layout::row_major(extents).permuted(order)?;
            let to = Layout::row_major(&from.extents());
            let mut ours = |_| {
                Ok(stream
                    .copy_shaped(&mut permuted, &to, &source, &from)
                    .and_then(|()| stream.synchronize())?)
            };
            let mut plain = |_| Ok(stream.copy(&mut copied, &source).and_then(|()| stream.synchronize())?);
            let bytes = size_of_val(&elements[..]);
            rows.push(Row::of_bandwidth(
                &case,
                2 * bytes,
                race(bytes, [&mut ours, &mut plain])?,
                "a plain copy",
            ));

            stream.download_into(&mut elements, &permuted)?;
            let axes =
                order.iter().map(|&axis| (extents[axis], extents[axis + 1..].iter().product::<usize>()));
            let &[ref outer @ .., (row_len, step)] = &Vec::from_iter(axes)[..] else { continue };
            let is_right = elements.chunks(row_len).enumerate().all(|(row, found)| {
                let (start, _) = outer
                    .iter()
                    .rev()
                    .fold((0, row), |(start, rest), (len, stride)| (start + rest % len * stride, rest / len));
                found.iter().enumerate().all(|(index, found)| *found == element(start + index * step))
            });
            ensure!(is_right, "{case} gave wrong elements");
        }
    }
    Ok(())
}
