from argparse import ArgumentParser

from django.core.management import CommandError

from banks.models import Bank


def add_bank_option(parser: ArgumentParser) -> None:
    parser.add_argument("--bank", default="default", metavar="NAME", help="(default: default)")


def get_bank(name: str) -> Bank:
    if bank := Bank.objects.filter(name=name).first():
        return bank
    bank_names = ", ".join(Bank.objects.values_list("name", flat=True)[:20])
    raise CommandError(
        f"There is no bank named {name}. "
        + (f"Give --bank one of: {bank_names}." if bank_names else "`ingest` creates one.")
    )
