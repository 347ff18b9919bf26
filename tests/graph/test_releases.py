"""The first release's config, tasks, calibration and direction give its recorded replies."""

from tests.support.models import FIRST_RELEASE
from tests.support.replay import each_exchange, replay


@each_exchange(FIRST_RELEASE)
def test_every_recorded_field_has_its_value(server, exchange):
    replay(server, exchange)
