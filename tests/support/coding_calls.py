"""200 calls of a capable coding agent, in eight sessions over four sets of tools.

The agent composes most arguments, and makes up no fact. A step is a tool's name, its arguments
and its result, or a further message of the user's.
"""

import json
from typing import NamedTuple

_TYPES = {"str": "string", "int": "integer", "bool": "boolean"}


def _object(**fields):
    """A field is a schema, or "TYPE description". A name that ends in _ is optional."""

    def schema(field):
        if isinstance(field, dict):
            return field
        kind, _, about = field.partition(" ")
        return {"type": _TYPES[kind], **({"description": about} if about else {})}

    return {
        "type": "object",
        "properties": {name.rstrip("_"): schema(field) for name, field in fields.items()},
        "required": [name for name in fields if not name.endswith("_")],
    }


def _enum(values):
    return {"type": "string", "enum": values.split()}


def _array(kind):
    return {"type": "array", "items": kind if isinstance(kind, dict) else {"type": _TYPES[kind]}}


def _tool(name, description, /, **fields):
    function = {"name": name, "description": description, "parameters": _object(**fields)}
    return {"type": "function", "function": function}


class Call(NamedTuple):
    name: str
    arguments: dict
    result: str
    # The conversation before the call, as OpenAI's messages.
    messages: list
    tools: list


class Session(NamedTuple):
    name: str
    tools: list
    system: str
    request: str
    # A call is its tool, its arguments in the schema's order (None leaves one out), and its result.
    steps: list

    def calls(self):
        fields = {it["function"]["name"]: it["function"]["parameters"] for it in self.tools}
        messages = [
            {"role": "system", "content": self.system},
            {"role": "user", "content": self.request},
        ]
        for number, step in enumerate(self.steps):
            if isinstance(step, str):
                messages.append({"role": "assistant", "content": "That is done."})
                messages.append({"role": "user", "content": step})
                continue
            name, *values, result = step
            pairs = zip(list(fields[name]["properties"])[: len(values)], values, strict=True)
            arguments = {key: value for key, value in pairs if value is not None}
            yield Call(name, arguments, result, list(messages), self.tools)
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _todos(*items):
    pairs = (item.split(" ", 1) for item in items)
    return [
        {"id": str(number), "content": content, "status": status, "priority": "medium"}
        for number, (status, content) in enumerate(pairs, 1)
    ]


def _plan(*items):
    return [{"step": it["content"], "status": it["status"]} for it in _todos(*items)]


def _sh(line):
    return ["bash", "-lc", line]


def _patch(path, lines, action="Update"):
    return f"*** Begin Patch\n*** {action} File: {path}\n{lines}\n*** End Patch"


_STATUS = _enum("pending in_progress completed")

# fmt: off
_TERMINAL = [
    _tool("LS", "Lists files and directories.", path="str The absolute path of the directory"),
    _tool("Read", "Reads a file.", file_path="str The absolute path to the file to read",
          offset_="int The line number to start reading from", limit_="int The number of lines"),
    _tool("Glob", "Finds files by name.", pattern='str The glob to match, like "**/*.js"'),
    _tool("Grep", "Searches file contents with ripgrep.", pattern="str The regular expression",
          path_="str Where to search", output_mode_=_enum("content files_with_matches count")),
    _tool("Edit", "Replaces exact text in a file.", file_path="str The file to modify",
          old_string="str The text to replace", new_string="str The text to replace it with"),
    _tool("Write", "Writes a file.", file_path="str The absolute path", content="str"),
    _tool("Bash", "Runs a command in a persistent shell.", command="str The command to execute",
          description="str What it does, in 5-10 words", timeout_="int In milliseconds"),
    _tool("TodoWrite", "Updates the task list.", todos=_array(_object(
        id="str", content="str", status=_STATUS, priority=_enum("high medium low")))),
    _tool("WebSearch", "Searches the web.", query="str The search query to use"),
    _tool("WebFetch", "Fetches a page.", url="str The URL", prompt="str What to extract"),
    _tool("Task", "Starts a sub-agent.", description="str A short title", prompt="str Its task",
          subagent_type=_enum("general-purpose explore")),
]
_EDITOR = [
    _tool("list_dir", "List the contents of a directory.",
          relative_workspace_path="str Path relative to the workspace root"),
    _tool("read_file", "Read a range of lines.", target_file="str The path of the file",
          start_line_one_indexed="int", end_line_one_indexed_inclusive="int",
          should_read_entire_file="bool"),
    _tool("codebase_search", "Semantic search.", query="str", target_directories=_array("str")),
    _tool("grep_search", "Exact regex search.", query="str The regex",
          include_pattern="str Files to include, e.g. '*.ts'", case_sensitive="bool"),
    _tool("file_search", "Fuzzy search for a file.", query="str Part of its name"),
    _tool("edit_file", "Edit or create a file.", target_file="str",
          instructions="str One sentence on the edit", code_edit="str Only the lines to change"),
    _tool("delete_file", "Delete a file.", target_file="str"),
    _tool("run_terminal_cmd", "Run a command.", command="str", is_background="bool"),
    _tool("rename_symbol", "Rename across the project.", file="str", line="int", new_name="str"),
    _tool("browser_navigate", "Open a page in the preview.", url="str"),
    _tool("browser_click", "Click an element.", selector="str A CSS selector"),
    _tool("browser_resize", "Resize the preview.", width="int", height="int"),
    _tool("wait", "Wait for a background process.", seconds="int"),
]
_SANDBOX = [
    _tool("shell", "Runs a shell command and returns its output.", command=_array("str"),
          workdir="str The working directory", timeout_ms="int The timeout for the command"),
    _tool("apply_patch", "Edits files.", input="str The entire contents of the patch"),
    _tool("update_plan", "Updates the plan.", plan=_array(_object(step="str", status=_STATUS))),
    _tool("str_replace_editor", "Views, creates and edits files.",
          command=_enum("view create str_replace insert undo_edit"),
          path="str Absolute path, e.g. `/repo/file.py`", view_range_=_array("int"),
          file_text_="str", old_str_="str", new_str_="str", insert_line_="int"),
    _tool("run_code", "Runs a snippet.", language=_enum("python javascript bash"), source="str"),
    _tool("think", "Logs a thought, and changes nothing.", thought="str"),
    _tool("finish", "Ends the task.", summary="str", outcome=_enum("success partial failure")),
]
_SERVERS = [
    _tool("directory_tree", "Get a recursive tree of files.", path="str", depth="int"),
    _tool("read_multiple_files", "Read several files at once.", paths=_array("str")),
    _tool("search_files", "Search files for a regex.", path="str", regex="str", max_results="int"),
    _tool("create_directory", "Create a directory.", path="str"),
    _tool("move_file", "Move or rename a file.", source="str", destination="str"),
    _tool("write_to_file", "Write a file.", path="str", content="str", line_count="int"),
    _tool("edit_file", "Make edits to a text file.", path="str",
          edits=_array(_object(oldText="str", newText="str"))),
    _tool("run_tests", "Run tests.", target="str A file, directory or test id", timeout="int"),
    _tool("install_package", "Add a dependency.", name="str", dev="bool"),
    _tool("execute_sql", "Query the development database.", sql="str"),
    _tool("git_status", "Shows the working tree status.", repo_path="str"),
    _tool("git_log", "Shows the commit logs.", repo_path="str", max_count="int"),
    _tool("git_diff", "Shows differences.", repo_path="str", target="str A branch or commit"),
    _tool("git_create_branch", "Creates a branch and switches to it.", branch_name="str"),
    _tool("git_add", "Stages files.", files=_array("str")),
    _tool("git_commit", "Records changes.", message="str"),
    _tool("git_push", "Pushes a branch.", remote="str", branch="str"),
    _tool("get_issue", "Get an issue.", issue_number="int"),
    _tool("create_pull_request", "Open a pull request.", title="str", body="str", head="str",
          base="str The branch to merge into"),
]

_BILLING = "/home/dev/billing"
_MONEY = f"{_BILLING}/src/billing/money.py"
_ROUNDING = [
    ("TodoWrite", _todos("in_progress Locate the arithmetic", "pending Add a regression test"),
     "Todos updated."),
    ("LS", _BILLING, "pyproject.toml\nsrc/\ntests/"),
    ("Read", f"{_BILLING}/CONTRIBUTING.md", "File does not exist."),
    ("Glob", "src/**/*.py", "src/billing/invoice.py\nsrc/billing/money.py\nsrc/billing/tax.py"),
    ("Grep", r"round\(|quantize|float\(", f"{_BILLING}/src", "content",
     "money.py:14:    return round(float(amount), 2)"),
    ("Read", _MONEY, 1, 60,
     "13 def to_cents(amount):\n14     return round(float(amount), 2)"),
    ("Grep", r"\bto_cents\b", None, "files_with_matches", "invoice.py\nmoney.py\ntax.py"),
    ("Read", f"{_BILLING}/src/billing/invoice.py", 35, 50,
     "52     total = 0.0\n53     total += to_cents(line.price * line.quantity)"),
    ("Bash", "python -c 'print(round(2.675, 2))'", "Demonstrate binary floating error", "2.67"),
    ("WebSearch", "python decimal ROUND_HALF_UP currency best practice", "Use Decimal.quantize."),
    ("WebFetch", "https://docs.python.org/3/library/decimal.html", "Which modes exist?",
     "ROUND_HALF_EVEN is the default."),
    ("Write", f"{_BILLING}/tests/test_half_cent.py",
     "from decimal import Decimal\n\nfrom billing.money import to_cents\n\n\n"
     'def test_ties_go_up():\n    assert to_cents("2.675") == Decimal("2.68")\n', "Created."),
    ("Bash", "pytest -x -q tests/test_half_cent.py", "Confirm that it fails", 60000, "1 failed"),
    ("Edit", _MONEY, "round(float(amount), 2)",
     'Decimal(str(amount)).quantize(Decimal("0.01"), ROUND_HALF_UP)', "Updated."),
    ("Edit", _MONEY, "def to_cents",
     "from decimal import ROUND_HALF_UP, Decimal\n\n\ndef to_cents", "Updated."),
    ("Bash", "pytest -q", "Run whole suite", 300000, "TypeError: float + Decimal\n3 failed"),
    ("Edit", f"{_BILLING}/src/billing/invoice.py", "0.0", "0", "Updated."),
    ("Bash", "pytest -q --lf", "Retry earlier failures", "3 passed"),
    ("Bash", "ruff check . && mypy src", "Lint and check types", 120000, "Success"),
    ("TodoWrite", _todos("completed Locate the arithmetic", "completed Add a regression test"),
     "Todos updated."),
    "Good. Commit that.",
    ("Bash", "git status --short", "Show modified paths", "M invoice.py\nM money.py"),
    ("Bash", "git log --oneline -5", "See the house style", "9f1c2aa Add VAT rates"),
    ("Bash", "git switch -c fix/half-up-rounding", "Start a topic branch", "Switched."),
    ("Bash", "git add -A", "Stage everything", ""),
    ("Bash", 'git commit -m "Avoid binary floats for prices"', "Record the change", "[41be07d]"),
]

_GATEWAY = "/srv/gateway"
_RACE = [
    ("Bash", "go version", "Identify toolchain", "go1.22.3 linux/amd64"),
    ("Glob", ".github/workflows/*.{yml,yaml}", ".github/workflows/ci.yml"),
    ("Read", f"{_GATEWAY}/.github/workflows/ci.yml", "run: make check"),
    ("Read", f"{_GATEWAY}/Makefile", "check:\n\tgo test -race ./..."),
    ("Bash", "go test -race -count=20 ./... 2>&1 | tail -40", "Provoke the flake", 600000,
     "DATA RACE\n  internal/pool/pool.go:88\nFAIL TestAcquire"),
    ("Read", f"{_GATEWAY}/internal/pool/pool.go", 70, 45, "88 \tp.idle = p.idle[1:]"),
    ("Grep", r"sync\.(RW)?Mutex", "internal", "content", "pool/pool.go:19:\tmu sync.Mutex"),
    ("Grep", "Unlock", "internal/pool", "count", "pool.go:2"),
    ("Read", f"{_GATEWAY}/internal/pool/pool_test.go", "time.Sleep(10 * time.Millisecond)"),
    ("Task", "Audit shared state", "Report each map or slice that goroutines write unguarded.",
     "explore", "Only Pool.idle."),
    ("Bash", "git blame -L 80,95 internal/pool/pool.go", "Trace its origin", "c07d1e2 Fast path"),
    ("Bash", "git show c07d1e2 --stat", "Inspect suspect revision", "1 file changed"),
    ("TodoWrite", _todos("in_progress Guard the slice", "pending Remove sleeps"), "Todos updated."),
    ("Edit", f"{_GATEWAY}/internal/pool/pool.go", "\tp.idle = p.idle[1:]",
     "\tp.mu.Lock()\n\tdefer p.mu.Unlock()\n\tp.idle = p.idle[1:]", "Updated."),
    ("Edit", f"{_GATEWAY}/internal/pool/pool_test.go", "time.Sleep(10 * time.Millisecond)",
     "wg.Wait()", "Updated."),
    ("Bash", "go vet ./...", "Static analysis", '"time" imported and not used'),
    ("Edit", f"{_GATEWAY}/internal/pool/pool_test.go", '\t"time"\n', "", "Updated."),
    ("Bash", "gofmt -l .", "Verify formatting", ""),
    ("Bash", "go test -race -run TestAcquire -count=500 ./internal/pool", "Stress it", 480000,
     "ok"),
    ("WebSearch", "golang goroutine leak detector", "uber-go/goleak"),
    ("WebFetch", "https://pkg.go.dev/go.uber.org/goleak", "Minimal usage", "VerifyTestMain(m)"),
    ("Write", f"{_GATEWAY}/scripts/stress.sh", '#!/bin/sh\nexec go test -race -count=200 "$@"\n',
     "Created."),
    ("Bash", "chmod +x scripts/stress.sh", "Mark executable", ""),
    ("Bash", "make check", "Mirror the pipeline", 240000, "ok"),
    ("Bash", "git commit -am 'pool: hold the lock while taking a connection'", "Save work",
     "[7aa90c3]"),
]

_THEME = [
    ("list_dir", ".", "package.json\nsrc/\nvite.config.ts"),
    ("read_file", "package.json", 1, 200, True, '"react": "^18.3.0", "dev": "vite"'),
    ("codebase_search", "Where are colours defined?", ["src"], "src/styles/base.css"),
    ("file_search", "tailwind", "No results."),
    ("read_file", "src/styles/base.css", 1, 120, False, "body { background: #fff; color: #111 }"),
    ("grep_search", "#[0-9a-fA-F]{3,6}", "*.tsx", False, "src/components/Card.tsx:9: '#eee'"),
    ("grep_search", "localStorage", "*.ts", True, "No results."),
    ("list_dir", "src/hooks", "No such directory."),
    ("file_search", "Navbar", "No results."),
    ("file_search", "Header", "src/components/Header.tsx"),
    ("read_file", "src/components/Header.tsx", 1, 80, False, "<header><Logo /></header>"),
    ("edit_file", "src/hooks/useTheme.ts", "I add a hook that remembers the choice.",
     "export function useTheme() {\n  const [dark, setDark] = useState(localStorage.dark === '1');"
     "\n  useEffect(() => { localStorage.dark = +dark; }, [dark]);\n  return [dark, setDark];\n}",
     "Created."),
    ("edit_file", "src/components/ThemeToggle.tsx", "I create the button.",
     'export const ThemeToggle = () => <button aria-label="Switch theme" />;', "Created."),
    ("edit_file", "src/components/Header.tsx", "I mount it beside the logo.",
     "// ... existing code ...\n<ThemeToggle />", "Applied."),
    ("edit_file", "src/styles/base.css", "I introduce variables.",
     ":root { --bg: #fff }\n[data-theme=dark] { --bg: #16181d }", "Applied."),
    ("edit_file", "src/components/Card.tsx", "I drop a literal.", "'var(--border)'", "Applied."),
    ("run_terminal_cmd", "npx tsc --noEmit", False, "Cannot find name 'useState'."),
    ("edit_file", "src/hooks/useTheme.ts", "I supply what is lacking.",
     "import { useEffect, useState } from 'react';", "Applied."),
    ("run_terminal_cmd", "npm run dev", True, "Started in the background."),
    ("wait", 5, "Waited."),
    ("browser_navigate", "http://localhost:5173", "Loaded."),
    ("browser_click", "button[aria-label='Switch theme']", "Clicked."),
    ("browser_resize", 375, 812, "Resized."),
    ("run_terminal_cmd", "npx prettier --write src", False, "5 files changed"),
    ("run_terminal_cmd", "git add . && git commit -m 'feat: night palette'", False, "[e2d4410]"),
]

_TIDY = [
    ("list_dir", "lib", "legacy/\nreport.rb\nutil.rb"),
    ("read_file", "Gemfile", 1, 50, True, "gem 'rspec'\ngem 'rubocop'"),
    ("run_terminal_cmd", "bundle exec rspec", False, "48 examples, 0 failures"),
    ("read_file", "lib/util.rb", 1, 250, False, "12 def do_it(x)\n13   x.downcase.strip\n40 f2"),
    ("read_file", "lib/util.rb", 251, 500, False, "260 def tmp(rows)\n261   rows.uniq"),
    ("grep_search", r"do_it|f2|tmp\(", "*.rb", True, "lib/report.rb:7\nlib/report.rb:31"),
    ("rename_symbol", "lib/util.rb", 12, "normalize_label", "Renamed in 2 files."),
    ("read_file", "lib/util.rb", 38, 58, False, "41   (b - a).to_i / 86_400"),
    ("rename_symbol", "lib/util.rb", 40, "days_between", "Renamed in 2 files."),
    ("rename_symbol", "lib/util.rb", 260, "deduplicate", "Renamed in 1 file."),
    ("edit_file", "lib/util.rb", "I name the magic number.", "SECONDS_PER_DAY = 24 * 60 * 60",
     "Applied."),
    ("list_dir", "lib/legacy", "xml_export.rb"),
    ("grep_search", "XmlExport|require.*legacy", "**/*", False, "No results."),
    ("codebase_search", "dynamic constant lookup or autoloading", ["lib", "bin", "config"],
     "No results."),
    ("delete_file", "lib/legacy/xml_export.rb", "Deleted."),
    ("file_search", "_spec", "spec/report_spec.rb"),
    ("edit_file", "spec/util_spec.rb", "I cover the helpers.",
     "it('trims') { expect(normalize_label(' Ada ')).to eq('ada') }", "Created."),
    ("run_terminal_cmd", "bundle exec rubocop -a", False, "9 offenses corrected"),
    ("run_terminal_cmd", "bundle exec rspec --fail-fast", False, "49 examples, 0 failures"),
    "Danke! Bitte noch kurz dokumentieren und einchecken.",
    ("read_file", "README.md", 1, 100, True, "# Reports"),
    ("read_file", "CHANGELOG.md", 1, 30, False, "File not found."),
    ("edit_file", "docs/helpers.md", "I describe each method.",
     "# Hilfsfunktionen\n\n`days_between` liefert ganze Tage.\n", "Created."),
    ("run_terminal_cmd", "git diff --stat", False, "5 files changed"),
    ("run_terminal_cmd", "git add --all", False, ""),
    ("run_terminal_cmd", "git commit -m 'Clarify names, drop unused exporter'", False, "[0b6e1f9]"),
]

_PANIC = [
    ("update_plan", _plan("in_progress Reproduce", "pending Repair", "pending Verify"), "Updated."),
    ("shell", ["ls", "-la"], ".", 10000, "Cargo.toml\nsrc"),
    ("shell", ["pwd"], ".", 1000, "/workspace/snip"),
    ("shell", ["rg", "-n", r"\[\.\.\w+\]|unwrap\(\)"], "src", 15000, "cut.rs:27: &s[..width]"),
    ("str_replace_editor", "view", "/workspace/snip/src/cut.rs", [15, 45],
     "26 pub fn shorten(s: &str, width: usize) -> &str {\n27     &s[..width]"),
    ("str_replace_editor", "view", "/workspace/snip/src/main.rs", "mod cut;"),
    ("run_code", "python", "print(len('żółć'.encode()))", "8"),
    ("shell", _sh("echo 'naïve café' | cargo run -q -- 3"), "/workspace/snip", 180000,
     "byte index 3 is not a char boundary"),
    ("think", "Slicing counts octets, whereas people expect graphemes.", "Logged."),
    ("shell", ["cargo", "add", "unicode-segmentation"], "/workspace/snip", 60000, "Adding."),
    ("apply_patch", _patch("src/cut.rs", "@@\n-    &s[..width]\n"
     "+    s.grapheme_indices(true).nth(width).map_or(s, |(i, _)| &s[..i])"), "Done!"),
    ("shell", ["cargo", "check"], "/workspace/snip", 120000, "E0599: no method grapheme_indices"),
    ("str_replace_editor", "insert", "/workspace/snip/src/cut.rs", None, None, None,
     "use unicode_segmentation::UnicodeSegmentation;", 0, "Edited."),
    ("update_plan", _plan("completed Reproduce", "completed Repair", "in_progress Verify"),
     "Updated."),
    ("str_replace_editor", "create", "/workspace/snip/tests/multibyte.rs", None,
     '#[test]\nfn keeps_kanji() {\n    assert_eq!(snip::shorten("日本語", 2), "日本");\n}\n',
     "Created."),
    ("shell", ["cargo", "test"], "/workspace/snip", 300000, "E0433: undeclared crate `snip`"),
    ("apply_patch", _patch("src/lib.rs", "+mod cut;\n+pub use cut::shorten;", "Add"), "Done!"),
    ("str_replace_editor", "str_replace", "/workspace/snip/src/main.rs", None, None, "mod cut;",
     "use snip::shorten;", "Edited."),
    ("shell", ["cargo", "test", "--all-targets"], "/workspace/snip", 300000, "7 passed"),
    ("shell", _sh("cargo clippy -- -D warnings"), "/workspace/snip", 240000, "Finished"),
    ("shell", ["cargo", "fmt"], "/workspace/snip", 30000, ""),
    ("run_code", "bash", "printf '👩‍🔬ok' | target/debug/snip 1", "👩‍🔬"),
    ("shell", ["git", "add", "-A"], "/workspace/snip", 5000, ""),
    ("shell", ["git", "commit", "-m", "Truncate between graphemes"], ".", 20000, "[d81f3b5]"),
    ("finish", "Accents and emoji now survive truncation.", "success", "Ended."),
]

_SLOW = [
    ("str_replace_editor", "view", "/app", "Dockerfile\netl/\nrequirements.txt"),
    ("shell", _sh("wc -l etl/*.py"), "/app", 8000, "310 etl/load.py\n95 etl/clean.py"),
    ("str_replace_editor", "view", "/app/etl/load.py", [1, 160], "for _, row in df.iterrows():"),
    ("str_replace_editor", "view", "/app/etl/load.py", [161, -1], "    cur.execute(INSERT, row)"),
    ("shell", _sh("find . -name '*.csv' -size +1M | head"), "/app", 25000, ""),
    ("think", "No fixture is big enough, so I need synthetic input.", "Logged."),
    ("run_code", "python", "import numpy as np\nnp.savetxt('/tmp/synthetic.csv', "
     "np.random.default_rng(42).random((200_000, 4)), delimiter=',')", ""),
    ("shell", _sh("python -m cProfile -o /tmp/before.prof -m etl.load /tmp/synthetic.csv"),
     "/app", 900000, "Loaded in 212.4s"),
    ("run_code", "python",
     "import pstats\npstats.Stats('/tmp/before.prof').sort_stats('cumtime').print_stats(12)",
     "171.0 execute\n30.2 re.compile"),
    ("update_plan", _plan("in_progress Batch the writes", "pending Hoist the regex"), "Updated."),
    ("shell", ["pip", "show", "psycopg2-binary"], "/app", 20000, "Version: 2.9.9"),
    ("apply_patch", _patch("etl/load.py", "@@\n-for _, row in df.iterrows():\n"
     "-    cur.execute(INSERT, row)\n+execute_batch(cur, INSERT, df.values, page_size=5000)"),
     "Done!"),
    ("str_replace_editor", "insert", "/app/etl/load.py", None, None, None,
     "from psycopg2.extras import execute_batch", 4, "Edited."),
    ("shell", ["grep", "-rn", "re.compile", "."], "/app/etl", 6000,
     r"clean.py:58: re.compile(r'\s+').sub(' ', cell)"),
    ("str_replace_editor", "view", "/app/etl/clean.py", [48, 72], "57 def squeeze(cell):"),
    ("str_replace_editor", "str_replace", "/app/etl/clean.py", None, None,
     r"re.compile(r'\s+').sub(' ', cell)", "' '.join(cell.split())", "Edited."),
    ("shell", _sh("python -m unittest discover"), "/app", 150000, "FAILED: test_leading_space"),
    ("str_replace_editor", "undo_edit", "/app/etl/clean.py", "Undone."),
    ("apply_patch", _patch("etl/clean.py", "@@\n+_BLANKS = re.compile(r'\\s+')\n@@\n"
     "-    re.compile(r'\\s+').sub(' ', cell)\n+    _BLANKS.sub(' ', cell)"), "Done!"),
    ("shell", _sh("python -m unittest discover -v"), "/app", 150000, "OK"),
    ("shell", _sh("time python -m etl.load /tmp/synthetic.csv"), "/app", 450000, "Loaded in 11.8s"),
    ("run_code", "python", "212.4 / 11.8", "18.0"),
    ("shell", ["rm", "/tmp/synthetic.csv", "/tmp/before.prof"], "/", 3000, ""),
    ("shell", _sh("git commit -qam 'perf: fewer round trips'"), "/app", 12000, ""),
    ("finish", "Eighteen times quicker on generated rows.", "success", "Ended."),
]

_ISSUE = [
    ("get_issue", 318, "Deleted posts are gone for good. Could we have a way to get them back?"),
    ("git_status", ".", "On branch main\nnothing to commit"),
    ("git_log", ".", 10, "5e0a7c1 feat: tags"),
    ("git_create_branch", "feature/soft-delete", "Switched."),
    ("directory_tree", ".", 3, "blog/models.py\nblog/views.py\nblog/migrations/0006_tags.py"),
    ("read_multiple_files", ["blog/models.py", "blog/views.py", "blog/urls.py"],
     "class Post(Model):\n---\npost.delete()\n---\nurlpatterns = ["),
    ("search_files", "blog", r"\.objects\.(all|filter)", 50, "views.py:11: Post.objects.all()"),
    ("execute_sql", "SELECT name FROM sqlite_master WHERE type = 'table'", "blog_post"),
    ("execute_sql", "PRAGMA table_info(blog_post)", "id, title, body"),
    ("edit_file", "blog/models.py", [{"oldText": "class Post(Model):",
     "newText": "class Post(Model):\n    trashed_at = DateTimeField(null=True)"}], "Edited."),
    ("write_to_file", "blog/migrations/0007_post_trashed_at.py",
     "from django.db import migrations as m, models\n\nclass Migration(m.Migration):\n"
     "    dependencies = [('blog', '0006_tags')]\n"
     "    operations = [m.AddField('post', 'trashed_at', models.DateTimeField(null=True))]\n",
     5, "Written."),
    ("edit_file", "blog/views.py", [
        {"oldText": "post.delete()", "newText": "post.trashed_at = now()\n    post.save()"},
        {"oldText": ".all()", "newText": ".filter(trashed_at__isnull=True)"}], "Edited."),
    ("edit_file", "blog/urls.py", [{"oldText": "urlpatterns = [",
     "newText": "urlpatterns = [\n    path('<int:pk>/restore/', Restore.as_view()),"}], "Edited."),
    ("install_package", "freezegun", True, "Installed."),
    ("create_directory", "blog/tests", "Created."),
    ("write_to_file", "blog/tests/__init__.py", "", 0, "Written."),
    ("write_to_file", "blog/tests/test_trash.py",
     "@freeze_time('2024-02-29')\ndef test_undo(client):\n"
     "    assert client.post('/999/restore/').status_code == 404\n", 3, "Written."),
    ("run_tests", "blog/tests/test_trash.py::test_undo", 90, "NameError: Restore"),
    ("edit_file", "blog/urls.py", [{"oldText": "urlpatterns",
     "newText": "from .trash import Restore\n\nurlpatterns"}], "Edited."),
    ("write_to_file", "blog/trash.py", "class Restore(UpdateView):\n    fields = ['trashed_at']\n",
     2, "Written."),
    ("run_tests", ".", 600, "64 passed"),
    ("git_add", ["."], "Staged."),
    ("git_commit", "feat: keep removed entries recoverable\n\nCloses #318", "[aa41c9e]"),
    ("git_push", "origin", "feature/soft-delete", "Pushed."),
    ("create_pull_request", "Introduce a recycle bin", "Hides rows instead of erasing them.",
     "feature/soft-delete", "main", "Opened #322."),
]

_UPGRADE = [
    ("git_create_branch", "chore/esm-migration", "Switched."),
    ("directory_tree", "./", 2, "index.js\njest.config.js\npackage.json\nutils.js"),
    ("read_multiple_files", ["package.json", ".nvmrc", ".eslintrc.json"],
     '"main": "index.js"\n---\nENOENT\n---\nENOENT'),
    ("search_files", ".", r"require\(|module\.exports", 200,
     "index.js: const u = require('./utils')\nutils.js: module.exports = { slug }"),
    ("search_files", ".", "__dirname|__filename", 25, "utils.js: join(__dirname, 'words')"),
    ("run_tests", "test", 120, "12 passed"),
    ("create_directory", "src", "Created."),
    ("move_file", "index.js", "src/index.mjs", "Moved."),
    ("move_file", "utils.js", "src/helpers.mjs", "Moved."),
    ("move_file", "jest.config.js", "jest.config.cjs", "Moved."),
    ("edit_file", "package.json", [{"oldText": '"main": "index.js"',
     "newText": '"type": "module",\n"exports": "./src/index.mjs"'}], "Edited."),
    ("edit_file", "src/index.mjs", [{"oldText": "const u = require('./utils')",
     "newText": "import * as u from './helpers.mjs'"}], "Edited."),
    ("edit_file", "src/helpers.mjs", [{"oldText": "module.exports =", "newText": "export"},
     {"oldText": "__dirname", "newText": "import.meta.dirname, '..'"}], "Edited."),
    ("run_tests", "test", 180, "SyntaxError: Cannot use import statement outside a module"),
    ("install_package", "vitest", True, "Installed."),
    ("install_package", "@vitest/coverage-v8", True, "Installed."),
    ("write_to_file", "vitest.config.mjs", "export default { test: { globals: true } };\n", 1,
     "Written."),
    ("write_to_file", ".nvmrc", "20.11.0\n", 1, "Written."),
    ("write_to_file", ".gitignore", "node_modules/\ncoverage/\n", 2, "Written."),
    ("run_tests", "test/", 240, "12 passed"),
    ("git_diff", ".", "HEAD", "7 files changed"),
    ("git_add", ["src", "package.json", "package-lock.json", "vitest.config.mjs"], "Staged."),
    ("git_commit", "build!: ship native ECMAScript only", "[3c9d2f0]"),
    ("git_diff", ".", "HEAD~1", "7 files changed"),
    ("git_push", "origin", "chore/esm-migration", "Pushed."),
]

_AGENT = "You are a coding agent. Work on your own until the task is done."
SESSIONS = [
    Session("rounding", _TERMINAL, f"{_AGENT}\nWorking directory: {_BILLING}",
            "Customers say that some invoices are off by a cent. Can you fix it?", _ROUNDING),
    Session("race", _TERMINAL, f"{_AGENT}\nWorking directory: {_GATEWAY}",
            "CI is red every few runs. sort it out and commit pls", _RACE),
    Session("theme", _EDITOR, _AGENT, "Add dark mode, try it out and commit it.", _THEME),
    Session("tidy", _EDITOR, _AGENT, "Räum bitte den Code auf, toter Code kann weg.", _TIDY),
    Session("panic", _SANDBOX, _AGENT, "It crashes on non-English text. Fix and commit.", _PANIC),
    Session("slow", _SANDBOX, f"{_AGENT} The project is in /app.",
            "The nightly import takes hours. Speed it up, and commit when you are happy.", _SLOW),
    Session("issue", _SERVERS, _AGENT, "Take care of issue 318 and open a PR.", _ISSUE),
    Session("upgrade", _SERVERS, _AGENT, "Move us off CommonJS, and push a branch.", _UPGRADE),
]
# fmt: on
