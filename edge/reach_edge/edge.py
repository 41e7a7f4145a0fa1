"""What the faces of one edge share."""

from reach_core.broker.admin import Admin
from reach_core.broker.batches import Batches
from reach_core.broker.broker import Broker
from reach_core.broker.publisher import Publisher
from reach_core.broker.records import Records
from reach_core.broker.subscriptions import Subscriptions
from reach_core.store.deliveries import DeliveryStore
from reach_edge.serving import Serving


class Edge:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.node = broker.node
        self.settings = broker.node.settings
        self.records = Records(broker)
        self.batches = Batches(broker)
        self.admin = Admin(broker.node, broker.trail)
        self.deliveries = DeliveryStore(broker.node.script)
        self.publisher = Publisher(broker)
        self.subscriptions = Subscriptions(broker, self.admin)
        self.serving = Serving(broker)
        self.started = False

    @property
    def ready(self) -> bool:
        return self.started and self.node.ready and not self.broker.draining
