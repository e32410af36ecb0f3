//! Places a sketch in rows, from top to bottom. An edge that passes through a row gets a lane,
//! which is a place of its own between that row's items.

use itertools::Itertools;

const GAP: f64 = 14.0;
/// An edge that passes more rows than this gets no lanes and is drawn as a faint curve. Otherwise
/// one attention mask could widen every row of a large graph.
const MAX_ROUTED_ROWS: usize = 40;
/// How often the rows are rearranged, alternately downwards and upwards.
const N_SWEEPS: usize = 3;

/// Where an item or a lane is.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) centre: f64,
    pub(super) row: usize,
}

pub(super) struct Arrangement {
    /// The position of each item, followed by the position of each lane.
    pub(super) positions: Vec<Position>,
    /// For each edge, the indices of the positions that it passes, including both ends.
    pub(super) routes: Vec<Vec<usize>>,
    pub(super) width: f64,
    pub(super) n_rows: usize,
}

/// Arranges items of these widths. `edges` must be sorted by the item that they lead to, and each
/// edge must lead from an earlier item to a later item.
pub(super) fn arrange(widths: &[f64], edges: &[(usize, usize)]) -> Arrangement {
    let mut rows = rows_of(widths.len(), edges);
    let mut widths = widths.to_vec();
    let mut routes = Vec::new();
    for &(from, to) in edges {
        let mut route = vec![from];
        let passed_rows = rows[from] + 1..rows[to];
        if passed_rows.len() <= MAX_ROUTED_ROWS {
            route.extend(rows.len()..rows.len() + passed_rows.len());
            rows.extend(passed_rows);
        }
        route.push(to);
        routes.push(route);
    }
    widths.resize(rows.len(), 0.0);
    let mut above = vec![Vec::new(); rows.len()];
    let mut below = vec![Vec::new(); rows.len()];
    for (&a, &b) in routes
        .iter()
        .flat_map(|route| route.iter().tuple_windows())
        .filter(|&(&a, &b)| rows[a] + 1 == rows[b])
    {
        below[a].push(b);
        above[b].push(a);
    }
    let mut members = vec![Vec::new(); rows.iter().max().map_or(0, |last| last + 1)];
    for (index, &row) in rows.iter().enumerate() {
        members[row].push(index);
    }

    let mut centres = vec![0.0; rows.len()];
    for sweep in 0..N_SWEEPS {
        for step in 0..members.len() {
            let (row, neighbours) = if sweep % 2 == 0 {
                (step, &above)
            } else {
                (members.len() - 1 - step, &below)
            };
            // An item's preferred centre, called its wish, is the mean position of its neighbours.
            let wish = |&index: &usize| match &neighbours[index][..] {
                [] => (centres[index], index),
                all => (
                    all.iter().map(|&other| centres[other]).sum::<f64>() / all.len() as f64,
                    index,
                ),
            };
            let wishes = members[row]
                .iter()
                .map(wish)
                .sorted_by(|a, b| a.0.total_cmp(&b.0))
                .collect_vec();
            spread(&wishes, &widths, &mut centres);
        }
    }
    let sides = centres
        .iter()
        .zip(&widths)
        .flat_map(|(centre, width)| [centre - width / 2.0, centre + width / 2.0]);
    let (left, right) = sides.minmax().into_option().unwrap_or_default();
    Arrangement {
        positions: centres
            .iter()
            .map(|centre| centre - left)
            .zip(rows)
            .map(|(centre, row)| Position { centre, row })
            .collect(),
        routes,
        width: right - left,
        n_rows: members.len(),
    }
}

/// The row of each item. An item goes in the lowest row that is still above all its users, so that
/// a value is drawn next to its use.
fn rows_of(n_items: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut rows = vec![0; n_items];
    for &(from, to) in edges {
        rows[to] = rows[to].max(rows[from] + 1);
    }
    for (from, group) in &edges.iter().sorted().rev().chunk_by(|edge| edge.0) {
        rows[from] = group
            .map(|&(_, to)| rows[to] - 1)
            .min()
            .unwrap_or(rows[from]);
    }
    rows
}

/// Puts a row's items as near to their preferred centres, the `wishes`, as they can be without
/// touching. Items that would collide form a group, called a pool, which moves by the mean of the
/// shifts that its items prefer.
fn spread(wishes: &[(f64, usize)], widths: &[f64], centres: &mut [f64]) {
    let mut end = 0.0;
    let mut pools = Vec::<(f64, usize)>::new();
    for &(wish, index) in wishes {
        centres[index] = end + widths[index] / 2.0;
        end += widths[index] + GAP;
        let mut pool = (wish - centres[index], 1);
        while let Some((sum, count)) =
            pools.pop_if(|(sum, count)| *sum / *count as f64 > pool.0 / pool.1 as f64)
        {
            pool = (pool.0 + sum, pool.1 + count);
        }
        pools.push(pool);
    }
    let shifts = pools
        .into_iter()
        .flat_map(|(sum, count)| std::iter::repeat_n(sum / count as f64, count));
    for (&(_, index), shift) in wishes.iter().zip(shifts) {
        centres[index] += shift;
    }
}
