"""An admin who manages destinations and watches the delivery log."""

from tests.support.programs import eventually
from tests.support.server import Caller, data, unique


class Admin(Caller):
    def write(self, method, path, body=None):
        return self.request(method, path, body, key=unique("key"))

    def add(self, url, **fields):
        return data(self.write("POST", "/v1/admin/destinations", {"url": url, **fields}), 201)

    def listen(self, receiver, **fields):
        return self.add(f"json://{receiver.address}/{unique('secret')}", **fields)

    def allow(self, *entries):
        return self.write("PUT", "/v1/admin/personal-services", {"allowed": entries})

    def destinations(self):
        return data(self.get("/v1/admin/destinations"))

    def log(self, about):
        """The deliveries of an Action, or to a destination, oldest first."""
        field = "action_id" if about["id"].startswith("act_") else "destination_id"
        return data(self.get("/v1/admin/deliveries", limit=100, **{field: about["id"]}))[::-1]

    def attempts(self, delivery):
        return data(self.get(f"/v1/admin/deliveries/{delivery['id']}/attempts"))

    def resend(self, delivery, query=""):
        return self.write("POST", f"/v1/admin/deliveries/{delivery['id']}/resend{query}")

    def settled(self, about, count=0):
        """The same as kinds and statuses, once there are `count` and none is pending."""

        def outcomes():
            found = [(delivery["kind"], delivery["status"]) for delivery in self.log(about)]
            return len(found) >= count and all(status != "pending" for _, status in found) and [found]

        return eventually(outcomes)[0]

    def failure(self, about):
        """The first delivery, once an attempt at it has failed."""
        return eventually(lambda: [one for one in self.log(about) if one["detail"]])[0]
