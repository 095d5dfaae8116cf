"""Finds secrets in command lines and argv lists.

Commands also occur in prose, logs and code, where a shell grammar fails, so each candidate line is only tokenized.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from trajectories.analysis.language.words import make_word_set
from trajectories.analysis.shell_parser import find_program_index, remove_quotes
from trajectories.redaction.matches import Matches, SecretMatch, TextRule, find_line_start, iter_lines
from trajectories.redaction.names import is_credential_name, is_secret
from trajectories.redaction.values import is_complex_password, is_opaque, is_placeholder, is_random_token


def _index_by_program(options_by_programs: dict[str, str]) -> dict[str, list[str]]:
    return {name: options.split() for names, options in options_by_programs.items() for name in names.split()}


# Options whose value is a password. `login` and `secret` are subcommands of any program.
_PASSWORD_OPTIONS = _index_by_program(
    {
        "sshpass mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell login useradd usermod"
        " xfreerdp rdesktop evil-winrm psexec rabbitmqadmin unlock-keychain create-keychain": "-p",
        "sqlcmd bcp osql isql tsql ipmitool mosquitto_pub mosquitto_sub zip unzip zipcloak": "-P",
        "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami vsql add-generic-password add-internet-password": "-w",
        "ldappasswd": "-w -s -a",
        "slappasswd": "-s",
        "redis-cli valkey-cli keydb-cli redis-benchmark": "-a",
        "ssh-keygen": "-N -P",
        "openssl": "-k -K",
        "snmpget snmpwalk snmpset": "-c -A -X",
    }
)
# With these, a separate word after `-p` is not the password.
_ATTACHED_PASSWORD_PROGRAMS = make_word_set(
    "mysql mysqldump mysqladmin mysqlimport mysqlcheck mysqlsh mariadb mariadb-dump mariadb-admin 7z 7za 7zz rar unrar"
)
# Options whose value is `user:password` or `user%password`.
_USER_PASSWORD_OPTIONS = _index_by_program(
    {
        "curl": "-u -U --user --proxy-user",
        "http https xh": "-a --auth",
        "smbclient rpcclient smbcacls": "-U --user",
        "lftp": "-u",
        "etcdctl": "--user",
        "ab": "-A -P",
        "skopeo podman buildah": "--creds --src-creds --dest-creds",
    }
)
# Programs or subcommands whose password is the last argument, and their minimum count of positional arguments.
_POSITIONAL_PASSWORD_COUNTS = {
    **dict.fromkeys(("htpasswd", "add_user", "change_password", "authenticate_user", "wpa_passphrase"), 2),
    "mosquitto_passwd": 3,
}
_ORACLE_PROGRAMS = make_word_set("sqlplus sqlldr expdp impdp rman")
_STDIN_READERS = make_word_set(
    "chpasswd passwd smbpasswd kinit cryptsetup --password-stdin --passphrase-fd --with-token --stdin-password"
)
_SECRET_SUBCOMMANDS = make_word_set("kv secret secrets create-secret put-secret-value SecureString")
_VALUE_OPTIONS = make_word_set("--value --body -b --secret-string --data")
_USER_OPTION = re.compile(r"-[uUlD]|--(?:user(?:name)?|login)(?:=.*)?")
# Programs whose -p, -P or -w is a path, port, pattern or package.
_PROGRAMS_WITHOUT_PASSWORDS = make_word_set(
    "cargo claude cp diff docker git go grep journalctl kubectl mkdir mktemp podman ps psql pytest rg scp ssh tar wget"
)
_KNOWN_PROGRAMS = {
    *_PASSWORD_OPTIONS,
    *_ATTACHED_PASSWORD_PROGRAMS,
    *_USER_PASSWORD_OPTIONS,
    *_POSITIONAL_PASSWORD_COUNTS,
    *_ORACLE_PROGRAMS,
}

_TRIGGER = (
    rf"""\b(?:{"|".join(sorted(_KNOWN_PROGRAMS))})(?:\.exe)?["']?,? (?:[^\n]*[ "'])?(?:-[A-Za-z-]|\\\r?\n)"""
    rf"""|\b(?:{"|".join(sorted({*_POSITIONAL_PASSWORD_COUNTS, *_ORACLE_PROGRAMS}))})["']?,? |\bnet use"""
    rf"""|(?:\| *(?:sudo +)?| )(?:{"|".join(sorted(_STDIN_READERS))})\b"""
    r"""|\bchpasswd|\bsudo -S|\b(?:secrets?|kv) (?:set|put|create)"""
    r"""| --(?:value|body|secret-string)\b|[ "']-[pPw]["']?,? ?["']?[^\s/.-]*[A-Z\d!@#]"""
)
_TOKEN = re.compile(
    r"""(?P<operator> \|\| | [|;`] | &+(?!\S) | && | \\n | \$\( )
    | (?: [^\s"'`|;&\\] | &(?![&\s]) | \\[^n] | (?<=[a-z])'(?=(?:[stmd]|ll|re|ve)\b(?!'))
        | '[^']*+' | "(?:[^"\\]|\\.)*+" )++
    """,
    re.VERBOSE,
)
_LIST_PUNCTUATION = re.compile(r"""(?<=["'])[,:] ?(?=["'])|[\[(](?=["'])|(?<=["'])[\]}),]++(?=[\s"';]|\Z)""")
_MAX_NESTING = 3


def _extract_command_secrets(text: bytes, matches: Matches) -> Iterator[SecretMatch]:
    position = 0
    for match in matches:
        if match.end() <= position:
            continue
        start = find_line_start(text, max(match.start(), position), position)
        while start > position and text.endswith((b"\\\n", b"\\\r\n"), 0, start):
            start = find_line_start(text, start - 1, position)
        lines = []
        for line, position in iter_lines(text, start):  # noqa: B007
            lines.append(line.removesuffix("\\"))
            if not line.endswith("\\"):
                break
        yield from _find_line_secrets(" ".join(lines), _MAX_NESTING)


def _find_line_secrets(line: str, remaining_depth: int) -> Iterator[SecretMatch]:
    commands: list[list[str]] = [[]]
    escaped_words: dict[str, str] = {}
    for token in _TOKEN.finditer(_LIST_PUNCTUATION.sub(" ", line)):
        if token["operator"]:
            commands.append([])
            continue
        word = remove_quotes(token[0])
        commands[-1].append(word)
        if word not in token[0]:
            escaped_words[word] = token[0]
        # The command of `ssh host "..."` or `sh -c "..."`.
        if remaining_depth and " " in word:
            yield from _find_line_secrets(word, remaining_depth - 1)
    for previous, words in pairwise([[], *commands]):
        for secret in (*_find_argument_secrets(words), *_find_stdin_secrets(previous, words)):
            if len(secret) >= 3 and not is_placeholder(secret):
                yield escaped_words.get(secret, secret), secret


def _get_program_name(word: str) -> str:
    return word.rpartition("/")[2].lstrip("(").removesuffix(".exe")


def _find_argument_secrets(words: list[str]) -> Iterator[str]:
    program, seen_programs = "", set()
    for index, (word, next_word) in enumerate(pairwise([*words, ""])):
        if not word.startswith("-"):
            name = _get_program_name(word)
            # `login` also names directories and tests, and `-p` may be attached to a client that precedes it.
            if name in _KNOWN_PROGRAMS and not (name == "login" and program):
                program = name
                if name not in seen_programs:
                    seen_programs.add(name)
                    yield from _find_positional_secrets(name, words[index + 1 :])
            elif name in ("ssh", "scp", "rsync", "sftp"):
                program = ""
        elif program in _ATTACHED_PASSWORD_PROGRAMS:
            if word.startswith("-p"):
                yield word[2:] or (next_word if is_complex_password(next_word) else "")
        elif program:
            yield _get_option_value(word, next_word, _PASSWORD_OPTIONS.get(program, []))
            credentials = _get_option_value(word, next_word, _USER_PASSWORD_OPTIONS.get(program, []))
            user, *password = re.split(r"[:%,]", credentials, maxsplit=1)
            # Some APIs take a key as the user name, with an empty password.
            yield user if password == [""] and is_opaque(user) else "".join(password)
    yield from _find_secret_store_values(words)
    if words[:2] in (["net", "user"], ["net", "use"]):
        yield from (word for word in words[3:] if is_opaque(word) and word[0] not in "/\\")
    if not seen_programs:
        yield from _find_unknown_program_secrets(words)


def _get_option_value(word: str, next_word: str, options: list[str]) -> str:
    for option in options:
        # `-su` ends in the option `-u`.
        if word == option or (len(option) == 2 and re.fullmatch(r"-[sSkLvfqx]+", word[:-1]) and word[-1] == option[1]):
            return "" if next_word.startswith("-") else next_word
        if word.startswith(f"{option}="):
            return word[len(option) + 1 :]
        if len(option) == 2 and word.startswith(option) and not word[1:].isalpha():
            return word[2:]
    return ""


def _find_positional_secrets(program: str, arguments: list[str]) -> Iterator[str]:
    positional = []
    for word in arguments:
        if re.match(r"\d?>|<|#", word):
            break
        if not word.startswith("-"):
            positional.append(word)
    if program in _ORACLE_PROGRAMS:
        yield from (match[1] for word in positional[:1] if (match := re.fullmatch(r"[\w=]+/([^@]+)(?:@.*)?", word)))
    elif len(positional) >= _POSITIONAL_PASSWORD_COUNTS.get(program, len(positional) + 1):
        has_batch_option = any(re.fullmatch(r"-[A-Za-z]*b[A-Za-z]*", word) for word in arguments)
        if has_batch_option or (not program.endswith("passwd") and len(positional) == 2 and is_opaque(positional[1])):
            yield positional[-1]


def _find_secret_store_values(words: list[str]) -> Iterator[str]:
    """The value in `gh secret set NAME --body VALUE` or `aws ssm put-parameter --name /db/password --value VALUE`."""
    is_secret_store = not _SECRET_SUBCOMMANDS.isdisjoint(words)
    name = next(
        (word for word in words if not word.startswith("-") and " " not in word and is_credential_name(word)), ""
    )
    for word, next_word in pairwise([*words, ""]):
        option, _, attached_value = word.partition("=")
        value = attached_value or next_word
        if option in _VALUE_OPTIONS and not value.startswith(("-", "{", "file://")):
            if (is_secret_store and " " not in value) or (option == "--value" and is_secret(name, value)):
                yield value
        elif is_secret_store and not word.startswith("-") and is_random_token(attached_value):
            yield attached_value


def _find_unknown_program_secrets(words: list[str]) -> Iterator[str]:
    """An opaque value of `-p`, `-P` or `-w` is a password if a user is named too, or if the value is random."""
    program_index = find_program_index(words)
    if any(_get_program_name(word) in _PROGRAMS_WITHOUT_PASSWORDS for word in words[: program_index + 2]):
        return
    has_user = any(map(_USER_OPTION.fullmatch, words))
    for word, next_word in pairwise([*words, ""]):
        value = _get_option_value(word, next_word, ["-p", "-P", "-w"])
        if re.search(r"[/=:\\]", value) or not is_opaque(value):
            continue
        if has_user or (
            is_complex_password(value) and not value.islower() and (len(word) == 2 or is_random_token(value))
        ):
            yield value


def _find_stdin_secrets(previous: list[str], words: list[str]) -> Iterator[str]:
    """The input in `echo VALUE | docker login --password-stdin` or `chpasswd <<< user:VALUE`."""
    is_secret_store = not _SECRET_SUBCOMMANDS.isdisjoint(words[1:3]) and not {"set", "put", "create"}.isdisjoint(words)
    reads_secret = words[:2] == ["sudo", "-S"] or (not _STDIN_READERS.isdisjoint(words) and "grep" not in words)
    if not (is_secret_store or reads_secret):
        return
    inputs = [next_word for word, next_word in pairwise(words) if word == "<<<"]
    if not {"echo", "printf"}.isdisjoint(previous[:-1]):
        inputs.append(previous[-1])
    for line in (line for value in inputs for line in value.split("\\n")):
        yield line.partition(":")[2] if "chpasswd" in words else line


COMMAND_RULE: TextRule = (_TRIGGER, _extract_command_secrets)
