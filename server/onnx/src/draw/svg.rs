//! Inline SVG that takes its colour from the surrounding text, and has no styles, scripts or ids.

use itertools::Itertools;

use crate::change::Change;
use crate::draw::layout::{Arrangement, arrange};
use crate::draw::{Figure, Sketch};

const BOX_HEIGHT: f64 = 34.0;
const ROW_HEIGHT: f64 = 56.0;
const MARGIN: f64 = 10.0;
const HEADING_HEIGHT: f64 = 30.0;
const MIN_PANEL_WIDTH: f64 = 160.0;
const MAX_CHARS: usize = 36;
const ARROWHEAD: &str = "m-3-5l3 5l3-5";

struct Drawing {
    markup: String,
    width: f64,
    height: f64,
}

/// Escapes text for use in an SVG element.
fn escaped(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\'', "&#39;"),
    ];
    entities.into_iter().fold(
        text.replace(char::is_control, "\u{FFFD}"),
        |text, (c, entity)| text.replace(c, entity),
    )
}

impl Change {
    /// Draws the nodes before and after the change, side by side. Not every change has a drawing.
    pub fn svg(&self) -> Option<String> {
        self.sketches
            .as_ref()
            .map(|(before, after)| panels(&[("Before", before), ("After", after)]))
    }
}

impl Sketch {
    pub fn svg(&self, heading: &str) -> String {
        panels(&[(heading, self)])
    }

    fn drawn(&self) -> Drawing {
        if self.items.is_empty() {
            return Drawing {
                markup: r#"<text y="20" font-size="12" opacity="0.7">nothing</text>"#.to_owned(),
                width: 60.0,
                height: BOX_HEIGHT,
            };
        }
        let widths = self.items.iter().map(Figure::width).collect_vec();
        let arrangement = arrange(&widths, &self.edges);
        let mut markup = String::new();
        for route in &arrangement.routes {
            markup += &self.edge(route, &arrangement);
        }
        for (index, item) in self.items.iter().enumerate() {
            markup += &item.drawn(top_of(index, &arrangement));
        }
        Drawing {
            markup,
            width: arrangement.width,
            height: arrangement.n_rows as f64 * ROW_HEIGHT - (ROW_HEIGHT - BOX_HEIGHT),
        }
    }

    /// Draws an edge as curves between rows, straight lines through lanes, and an arrowhead.
    fn edge(&self, route: &[usize], arrangement: &Arrangement) -> String {
        let mut steps = String::new();
        for (&from, &to) in route.iter().tuple_windows() {
            let (from_x, from_y) = top_of(from, arrangement);
            let (x, y) = top_of(to, arrangement);
            let middle = (from_y + BOX_HEIGHT + y) / 2.0;
            steps += &format!("C{from_x:.0} {middle:.0} {x:.0} {middle:.0} {x:.0} {y:.0}");
            if to < self.items.len() {
                steps += ARROWHEAD;
            } else {
                steps += &format!("v{BOX_HEIGHT}");
            }
        }
        let (x, y) = top_of(route[0], arrangement);
        let skips_rows = top_of(route[1], arrangement).1 - y > ROW_HEIGHT;
        let opacity = if skips_rows { 0.15 } else { 0.6 };
        format!(
            r#"<path d="M{x:.0} {:.0}{steps}" fill="none" stroke="currentColor" opacity="{opacity}"/>"#,
            y + BOX_HEIGHT
        )
    }
}

/// The middle of the top edge of an item or a lane.
fn top_of(index: usize, arrangement: &Arrangement) -> (f64, f64) {
    let position = arrangement.positions[index];
    (position.centre, position.row as f64 * ROW_HEIGHT)
}

/// One SVG element with the sketches side by side, each under its heading.
fn panels(sketches: &[(&str, &Sketch)]) -> String {
    let mut body = String::new();
    let mut width = MARGIN;
    let mut height = 0.0f64;
    for (heading, sketch) in sketches {
        let Drawing {
            markup,
            width: own_width,
            height: own_height,
        } = sketch.drawn();
        let panel_width = own_width.max(MIN_PANEL_WIDTH);
        body += &format!(
            r#"<text x="{:.0}" y="18" font-size="13" font-weight="bold" text-anchor="middle">{}</text><g transform="translate({:.0} {HEADING_HEIGHT})">{markup}</g>"#,
            width + panel_width / 2.0,
            escaped(heading),
            width + (panel_width - own_width) / 2.0,
        );
        width += panel_width + 5.0 * MARGIN;
        height = height.max(own_height + HEADING_HEIGHT + MARGIN);
    }
    let width = width - 4.0 * MARGIN;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}" fill="currentColor" font-family="sans-serif">{body}</svg>"#
    )
}

impl Figure {
    fn width(&self) -> f64 {
        let n_chars = |text: &str| text.chars().count().min(MAX_CHARS) as f64;
        (n_chars(&self.title) * 7.6).max(n_chars(&self.detail) * 5.8) + 22.0
    }

    fn drawn(&self, (x, y): (f64, f64)) -> String {
        let width = self.width();
        let weight = if self.is_node { "bold" } else { "normal" };
        let frame = match (self.is_node, self.is_marked) {
            (false, _) => r#"rx="17" fill="none" stroke-dasharray="3 3""#,
            (true, false) => r#"rx="4" fill-opacity="0.06""#,
            (true, true) => r#"rx="4" fill-opacity="0.22" stroke-width="2.5""#,
        };
        format!(
            r#"<g transform="translate({x:.0} {y:.0})" text-anchor="middle"><title>{} {}</title><rect x="{:.0}" width="{width:.0}" height="{BOX_HEIGHT}" stroke="currentColor" {frame}/><text y="15" font-size="12" font-weight="{weight}">{}</text><text y="28" font-size="10" opacity="0.75">{}</text></g>"#,
            escaped(&self.title),
            escaped(&self.detail),
            -width / 2.0,
            abridged(&self.title),
            abridged(&self.detail),
        )
    }
}

/// Shortens and escapes a label. The end of the label is kept, because scoped names differ at their
/// ends.
fn abridged(text: &str) -> String {
    let n_extra = text.chars().count().saturating_sub(MAX_CHARS);
    if n_extra == 0 {
        return escaped(text);
    }
    let end: String = text.chars().skip(n_extra + 1).collect();
    escaped(&format!("…{end}"))
}
