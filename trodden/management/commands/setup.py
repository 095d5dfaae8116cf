from trodden.management.client_command import ClientCommand as Command

__all__ = ["Command"]
