"""Generic programming vocabulary. None of these words is specific to a task."""

from trajectories.analysis.language.words import make_word_set

VARIABLE_WORDS = make_word_set("""
    acc all amount answer args auth avg base batch best body by client col conn count counts cur current cursor data
    date day days db dir end entry err fetch file files filtered first fn found func get group header headers id ids
    idx index info item items key keys kw kwargs last least limit line lines list login map match matches matching max
    me min most my name names new next now num offset old out output page pages params path profile pw pwd query record
    records res resp response result results row rows seen selected self session set since size sorted src start sum
    target text tmp to today token tok top total txn txns unique until url val value values
""")

# Formats, protocol terms and the default names that tools use.
CONVENTIONS = make_word_set("""
    utf-8 utf8 ascii application/json content-type authorization bearer accept get post put patch delete head
    origin main master localhost /dev/null /tmp src lib tests test docs scripts build dist bin .venv venv activate
    readme.md changelog.md makefile dockerfile package.json pyproject.toml setup.py setup.cfg requirements.txt
    manage.py cargo.toml go.mod __main__ __init__.py conftest.py node_modules asc desc true false
""")

SOURCE_EXTENSIONS = make_word_set("c cpp cs css go h java js jsx kt php py rb rs sh swift ts tsx")
EXTENSIONS = SOURCE_EXTENSIONS | make_word_set("""
    bak bz2 cfg conf csv db env gif gz html ini jpeg jpg json jsonl lock log md mp3 mp4 pdf png rst sql sqlite sqlite3
    svg tar tgz tmp toml tsv txt xlsx xml xz yaml yml zip
""")

# Shell programs, grouped by purpose.
READ_PROGRAMS = make_word_set("""
    [ ack ag awk basename bat cat cmp column comm cut date df diff dirname du echo egrep env fd file find find_file goto
    grep head help hexdump id jq less ls man md5sum more nl od open paste printenv printf ps pwd readlink realpath rg
    scroll_down scroll_up search_dir search_file sed seq sha256sum sort stat tac tail test tr tree type uname uniq wc
    which whoami
""")
NO_OP_PROGRAMS = make_word_set("cd clear exit popd pushd set sleep submit true")
OPERAND_PROGRAMS = READ_PROGRAMS | make_word_set("""
    cd chmod chown cp curl gunzip gzip ln mkdir mv mysql psql pytest rm rmdir rsync scp source sqlite3 ssh tee touch
    unzip wget zip
""")
CHECK_PROGRAMS = make_word_set("""
    check clippy ctest eslint flake8 jest lint mocha mypy nox phpunit pylint pyright pytest rspec ruff test tests tox
    tsc typecheck unittest vet vitest
""")
# Their first operand is a subcommand or a target that the repository defines, and never a record.
BUILD_TOOLS = make_word_set("bun cargo dotnet go gradle gradlew just make mix mvn npm pnpm rails rake task uv yarn")
# Each runs the command that follows it in the project's environment.
LAUNCHERS = frozenset({("bundle", "exec"), ("pipenv", "run"), ("pnpm", "exec"), ("poetry", "run"), ("uv", "run")})
INTERPRETERS = make_word_set("bash deno node perl php python python3 ruby sh ts-node tsx zsh")
TOOL_WORDS = CHECK_PROGRAMS | make_word_set("""
    apk apt cargo ci config dev django docker env exec git init json makemigrations npm pip pythonpath rebase repo venv
    clean compose dirty down lockfile stale tree uncommitted working
""")
