//! Makes shell lines from a seed: well-formed ones from a grammar, and damaged ones from those.

pub struct Generator(pub u64);

/// `C` is a command, `W` a word, `Q` text inside double quotes, and `P` a program.
const COMMANDS: &[&str] = &[
    "P",
    "P W",
    "P W W",
    "C; C",
    "C && C",
    "C || C",
    "C | C",
    "C\nC",
    "! P W",
    "(C)",
    "( C )",
    "{ C; }",
    "if C; then C; else C; fi",
    "for x in W W; do C; done",
    "case W in a|W) C;; *) C;; esac",
    "f() { C; }; f",
    "x=W",
    "x=W P",
    "x=(W W)",
    "x[W]=W",
    "P >W",
    "P <W",
    "P >&W",
    "P <<<W",
    "P <<E\nQ\nE\nC",
    "P <<'E'\nQ\nE\nC",
    "P <<-E; C\n\tQ\n\tE\n",
    "P <(C)",
    "P > >(C)",
    "[[ W == W ]]",
    "[[ W -eq W ]] || C",
    "[[ W =~ W ]]",
    "((x=W))",
    "env x=W P",
    "timeout 5 P W",
    "nice -n 1 P",
    "command P",
    "time P",
    "bash -c 'P; P'",
    "sh -c \"P Q\"",
    "eval P W",
    "eval 'P'",
    "echo W | xargs P",
    "P # C\n",
    "P \\\nW",
    "trap 'P' EXIT",
    "export x=W",
    "read x <<<W",
    "printf -v x W",
    "test W",
    "let W",
    "unset W",
];
const WORDS: &[&str] = &[
    "a",
    "1",
    "x",
    "$x",
    "'a b'",
    "'$(P)'",
    "'a[$(P)]'",
    "\"Q\"",
    "WW",
    "$(C)",
    "$( C\n)",
    "`P`",
    "`P \\`P\\``",
    "${x:-W}",
    "${x#W}",
    "${x/a/W}",
    "${x:W}",
    "${x[W]}",
    "$((x+1))",
    "$((W))",
    "$'\\''",
    "\\;",
    "\\'",
    "a#",
    "{a,b}",
    "*",
    "$(P <<E\nQ\nE\n)",
    "${x@P}",
    "${!x}",
];
const QUOTED: &[&str] = &[
    "a", "'", "QQ", "$x", "$(C)", "`P`", "\\$(P)", "\\\\", "\\\"", "${x:-W}", "#", ")", "$",
    "'$(P)'", "\\\n",
];
const NOISE: &[&str] = &[
    "'",
    "\"",
    "`",
    "\\",
    "$",
    "(",
    ")",
    "((",
    "))",
    "{ ",
    "}",
    "[",
    "]",
    "[[ ",
    " ]]",
    "#",
    " ",
    "\n",
    "\\\n",
    ";",
    ";;",
    "&",
    "|",
    "<",
    ">",
    "<<",
    "=",
    "E",
    "$(",
    "${",
    "$[",
    "!",
    "\t",
    "\r",
    "é",
    "~",
    " p1 ",
    "case a in a) ",
    "if ",
    "a[",
    "function ",
    "99999999999",
    "@(",
];

impl Generator {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.below(from.len())]
    }

    fn expand(&mut self, template: &str, depth: usize) -> String {
        let mut text = String::new();
        for c in template.chars() {
            let choices = match c {
                'P' if text.ends_with('@') => &["P"],
                'P' => &["p0", "p1", "p2", "p3", "p4", "p5", "p6", "p7"][..],
                'C' => COMMANDS,
                'W' => WORDS,
                'Q' => QUOTED,
                _ => {
                    text.push(c);
                    continue;
                }
            };
            let choice = if depth == 0 && c != 'P' { choices[0] } else { self.pick(choices) };
            text += &if c == 'P' {
                choice.to_owned()
            } else {
                self.expand(choice, depth.saturating_sub(1))
            };
        }
        text
    }

    /// Half of the lines are damaged in up to three places.
    pub fn line(&mut self) -> String {
        let depth = 2 + self.below(3);
        let mut line = self.expand("C; C", depth);
        for _ in 0..self.below(6).saturating_sub(2) {
            let at = boundary_before(&line, self.below(line.len() + 1));
            let end = boundary_after(&line, at + self.below(2));
            line.replace_range(at..end, self.pick(NOISE));
        }
        line
    }

    /// Repeats pieces, which is what finds deep recursion and backtracking.
    pub fn repetitive(&mut self) -> String {
        let mut line = self.line();
        for _ in 0..=self.below(3) {
            let start = boundary_before(&line, self.below(line.len()));
            let end = boundary_before(&line, start + self.below(24));
            let piece = if self.below(2) == 0 {
                format!("{}{}", self.pick(NOISE), self.pick(NOISE))
            } else {
                line[start..end].to_owned()
            };
            let times = [3, 7, 12, 30, 300, 5000][self.below(6)];
            line.insert_str(start, &piece.repeat(times));
        }
        line
    }
}

/// The last place between two characters that is not past `at`.
fn boundary_before(text: &str, at: usize) -> usize {
    (0..=at).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0)
}

/// The first place between two characters that is not before `at`, or else the end.
fn boundary_after(text: &str, at: usize) -> usize {
    (at..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len())
}
