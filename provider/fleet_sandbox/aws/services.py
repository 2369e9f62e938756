"""The few actions of STS, SSM, Pricing, Service Quotas and Resource Groups that a launcher needs."""

import json
import re
import secrets
from collections.abc import Iterator
from datetime import timedelta

from fleet_sandbox.aws.actions import FILTERS, PAGES, Context, Document, action
from fleet_sandbox.aws.catalogue import InstanceType
from fleet_sandbox.aws.ec2.reservations import resource_group
from fleet_sandbox.aws.errors import AwsError, unmodelled
from fleet_sandbox.aws.lists import page
from fleet_sandbox.aws.resources import fixed_id, now
from fleet_sandbox.aws.state import Caller
from fleet_sandbox.aws.world import QUOTAS, Region

_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
    "licenseModel": "No License required",
}
# The rows that a careless query also matches, each with its share of the plain price.
_VARIANTS: tuple[tuple[dict[str, str], float], ...] = (
    ({}, 1),
    ({"operatingSystem": "Windows"}, 1.4),
    ({"tenancy": "Dedicated"}, 1.1),
    ({"preInstalledSw": "SQL Std"}, 2),
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
    ({"marketoption": "CapacityBlock"}, 0),
)
# Volume type, product family, group, unit, price.
_EBS = (
    ("gp3", "Storage", None, "GB-Mo", 0.08),
    ("gp3", "System Operation", "EBS IOPS", "IOPS-Mo", 0.005),
    ("gp3", "Provisioned Throughput", "EBS Throughput", "GiBps-mo", 40.96),
    ("gp2", "Storage", None, "GB-Mo", 0.1),
    ("io1", "Storage", None, "GB-Mo", 0.125),
    ("io1", "System Operation", "EBS IOPS", "IOPS-Mo", 0.065),
    ("io2", "Storage", None, "GB-month", 0.125),
    ("io2", "System Operation", "EBS IOPS", "IOPS-Mo", 0.065),
    ("io2", "System Operation", "EBS IOPS Tier 2", "IOPS-Mo", 0.0455),
    ("io2", "System Operation", "EBS IOPS Tier 3", "IOPS-Mo", 0.03185),
    ("st1", "Storage", None, "GB-Mo", 0.045),
    ("sc1", "Storage", None, "GB-Mo", 0.015),
    ("standard", "Storage", None, "GB-Mo", 0.05),
    ("standard", "System Operation", "EBS I/O Requests", "IOs", 0.00000005),
)
WEB_IDENTITY_TOKEN = "sandbox-web-identity"
_SESSION = "RoleArn RoleSessionName DurationSeconds"
_RESERVATION = "AWS::EC2::CapacityReservation"


@action("GetCallerIdentity", service="sts")
def caller_identity(context: Context, request: Document) -> Document:
    return {"Account": context.caller.account, "Arn": context.caller.arn, "UserId": context.caller.user_id}


@action(
    "AssumeRole", _SESSION, "ExternalId SourceIdentity Tags.Key Tags.Value TransitiveTagKeys", service="sts"
)
def assume_role(context: Context, request: Document) -> Document:
    return _session(context, request)


@action("AssumeRoleWithWebIdentity", _SESSION, "WebIdentityToken", service="sts")
def assume_role_with_web_identity(context: Context, request: Document) -> Document:
    if request["WebIdentityToken"] != WEB_IDENTITY_TOKEN:
        raise AwsError("InvalidIdentityToken", "The web identity token is not valid.")
    return _session(context, request)


def _session(context: Context, request: Document) -> Document:
    arn, session, seconds = (
        request["RoleArn"],
        request["RoleSessionName"],
        request.get("DurationSeconds", 3600),
    )
    if not re.fullmatch(r"[\w+=,.@-]{2,64}", session) or not 900 <= seconds <= 43200:
        raise AwsError("ValidationError", "RoleSessionName or DurationSeconds is not valid")
    roles = {
        f"arn:aws:iam::{a.id}:role/{role}": (a, role)
        for a in context.state.world.accounts
        for role in a.roles
    }
    if arn not in roles or roles[arn][0].external_id not in (None, request.get("ExternalId")):
        denial = f"User: {context.caller.arn} is not authorized to perform: sts:{context.action}"
        raise AwsError("AccessDenied", f"{denial} on resource: {arn}")
    account, role = roles[arn]
    key = f"SANDBOXROLE{secrets.token_hex(5).upper()}"
    assumed = f"arn:aws:sts::{account.id}:assumed-role/{role}/{session}"
    caller = Caller(account.id, assumed, f"AROA{account.id}:{session}", secrets.token_hex(16))
    context.state.callers[key] = caller
    return {
        "AssumedRoleUser": {"Arn": caller.arn, "AssumedRoleId": caller.user_id},
        "Credentials": {
            "AccessKeyId": key,
            "SecretAccessKey": "sandbox",
            "SessionToken": caller.session_token,
            "Expiration": now() + timedelta(seconds=seconds),
        },
    }


@action("GetParameter", "Name WithDecryption", service="ssm")
def get_parameter(context: Context, request: Document) -> Document:
    for key, image in context.scope.images.items():
        if image.parameter == request["Name"]:
            return {"Parameter": {"Name": image.parameter, "Type": "String", "Value": key, "Version": 1}}
    raise AwsError("ParameterNotFound", f"Parameter {request['Name']} not found.")


def _price_lists(region: Region) -> dict[str, float]:
    """The price factor for each region code. A Local Zone has a list of its own."""
    local = {zone.group: region.price_factor * zone.price_factor for zone in region.local_zones}
    return {region.name: region.price_factor} | local


def _product(region_code: str, machine: InstanceType, variant: dict[str, str], price: float) -> Document:
    attributes = {"regionCode": region_code, "instanceType": machine.name, **_LINUX, **variant}
    return _row("Compute Instance", attributes, "Hrs", price)


def _ebs_products(region_code: str, factor: float) -> Iterator[Document]:
    for kind, family, group, unit, price in _EBS:
        attributes = {"regionCode": region_code, "volumeApiName": kind} | ({"group": group} if group else {})
        yield _row(family, attributes, unit, price * factor)


def _row(family: str, attributes: dict[str, str], unit: str, price: float) -> Document:
    sku = fixed_id("sku", *attributes.values())[5:].upper()
    dimension = {"unit": unit, "pricePerUnit": {"USD": f"{price:.10f}"}}
    term = {"sku": sku, "priceDimensions": {f"{sku}.JRTCKXETXF.6YS6EN2CT7": dimension}}
    return {
        "serviceCode": "AmazonEC2",
        "product": {"productFamily": family, "sku": sku, "attributes": attributes},
        "terms": {"OnDemand": {f"{sku}.JRTCKXETXF": term}},
    }


def _matching(products: list[Document], entry: Document) -> list[Document]:
    names = ("regionCode", "instanceType", "volumeApiName", "productFamily", *_LINUX)
    fields = {name.lower(): name for name in names}
    field, kind, value = fields.get(entry.get("Field", "").lower()), entry.get("Type"), entry.get("Value", "")
    if field is None or kind not in ("TERM_MATCH", "EQUALS", "ANY_OF"):
        raise unmodelled(f"the filter {kind} on {entry.get('Field')}")
    wanted = value.lower().split(",") if kind == "ANY_OF" else [value.lower()]
    return [
        p for p in products if (p["product"] | p["product"]["attributes"]).get(field, "").lower() in wanted
    ]


@action(
    "GetProducts",
    "ServiceCode FormatVersion Filters.Type Filters.Field Filters.Value",
    PAGES,
    service="pricing",
)
def get_products(context: Context, request: Document) -> Document:
    if request["ServiceCode"] != "AmazonEC2" or request.get("FormatVersion", "aws_v1") != "aws_v1":
        raise unmodelled("any price list but AmazonEC2 in the format aws_v1")
    state = context.state
    products = [
        _product(code, machine, variant, machine.price * share * factor)
        for region in state.world.regions
        for code, factor in _price_lists(region).items()
        for machine in state.types.values()
        if machine.price is not None
        and state.offered(machine, state.scopes[context.caller.account, region.name])
        for variant, share in _VARIANTS
        if machine.capacity_block or "marketoption" not in variant
    ]
    for region in state.world.regions:
        products += (row for listed in _price_lists(region).items() for row in _ebs_products(*listed))
    for entry in request.get("Filters", []):
        products = _matching(products, entry)
    rows, token = page(
        context, request, [{"sku": p["product"]["sku"], "row": p} for p in products], "sku", (1, 100)
    )
    return {
        "FormatVersion": "aws_v1",
        "PriceList": [json.dumps(row["row"]) for row in rows],
        "NextToken": token,
    }


@action("GetServiceQuota", "ServiceCode QuotaCode", service="servicequotas")
def get_quota(context: Context, request: Document) -> Document:
    code = request["QuotaCode"]
    if request["ServiceCode"] != "ec2" or code not in QUOTAS:
        raise AwsError("NoSuchResourceException", f"There is no quota {code} for {request['ServiceCode']}.")
    value = float(context.state.quota(code, context.region))
    return {"Quota": {"ServiceCode": "ec2", "QuotaCode": code, "Value": value, "Adjustable": True}}


@action("ListGroupResources", "Group", FILTERS, PAGES, service="resource-groups")
def list_group_resources(context: Context, request: Document) -> Document:
    members = resource_group(context, request.get("Group", ""))
    if not members:
        raise AwsError("NotFoundException", f"Cannot find group {request.get('Group')}.")
    for entry in request.get("Filters", []):
        if entry.get("Name") != "resource-type":
            raise AwsError("BadRequestException", f"The filter {entry.get('Name')} is not valid.")
        members = members if _RESERVATION in entry.get("Values", []) else []
    views = [{"ResourceArn": booking.arn, "ResourceType": _RESERVATION} for booking in members]
    found, token = page(context, request, views, "ResourceArn", (1, 50))
    return {
        "Resources": [{"Identifier": view} for view in found],
        "ResourceIdentifiers": found,
        "NextToken": token,
    }
