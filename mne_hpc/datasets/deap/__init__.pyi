from .download import data_path as data_path
from .loading import load_epochs as load_epochs
from .loading import read_raw as read_raw
from .simulation import simulate_files as simulate_files
from .videos import video_table as video_table
