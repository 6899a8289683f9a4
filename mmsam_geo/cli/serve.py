import click


@click.command()
def serve() -> None:
    """Answer prompts as JSON lines on standard input and output.

    This is the process behind the QGIS plugin. It opens no port, and ends when its input does.
    """
    from mmsam_geo import server

    server.serve()
