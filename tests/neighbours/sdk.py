"""Sends 1,000 logs through OpenTelemetry's SDK, of which one is fatal. The environment says where."""
from opentelemetry.logs import SeverityNumber
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

provider = LoggerProvider()
provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logger = provider.get_logger("checkout")
for order in range(1000):
    severity, body = (SeverityNumber.FATAL, "no database") if order == 700 else (SeverityNumber.INFO, "paid")
    logger.emit(severity_number=severity, body=body, attributes={"order": order})
provider.shutdown()
