from mmsam_geo.cli import main

main(prog_name="mmsam-geo")
